-- Page views cut from a web server's log, in the shape of hits.

CREATE FUNCTION access_log_hits(since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS TABLE (
    ts timestamptz, post_pagename text, user_agent text, visit_referrer text, first_hit_referrer text,
    post_visid_high text, post_visid_low text, visit_num bigint, visit_start_time_gmt bigint,
    visit_page_num bigint
) LANGUAGE sql AS $$
    WITH views AS (
        SELECT ts, client, user_agent, referrer, url_path(target) AS page,
               -- Settles the order of requests within one second, once for all the windows below.
               row_number() OVER (PARTITION BY client, user_agent ORDER BY ts, target, referrer) AS place
        FROM access_log
        WHERE (until IS NULL OR ts < until)
          AND method = 'GET' AND (status BETWEEN 200 AND 299 OR status = 304)
          AND NOT coalesce(is_bot(user_agent), false)
          AND NOT is_asset(url_path(target))
    ), gaps AS (
        SELECT *, ts - lag(ts) OVER (PARTITION BY client, user_agent ORDER BY place) AS idle FROM views
    ), numbered AS (
        SELECT *, count(CASE WHEN idle IS NULL OR idle > interval '30 minutes' THEN 1 END) OVER visitor AS visit_num,
               first_value(referrer) OVER visitor AS first_hit_referrer
        FROM gaps WINDOW visitor AS (PARTITION BY client, user_agent ORDER BY place)
    )
    -- Earlier requests are read too, so that a visit has the same number in any range.
    SELECT * FROM (
        SELECT ts, page, user_agent, first_value(referrer) OVER visit AS visit_referrer, first_hit_referrer,
               client AS post_visid_high, user_agent AS post_visid_low, visit_num,
               floor(extract(epoch FROM min(ts) OVER visit))::bigint AS visit_start_time_gmt,
               row_number() OVER visit AS visit_page_num
        FROM numbered WINDOW visit AS (PARTITION BY client, user_agent, visit_num ORDER BY place)
    ) cut
    WHERE since IS NULL OR ts >= since
$$;
CREATE VIEW access_log_hits AS SELECT * FROM access_log_hits();
COMMENT ON FUNCTION access_log_hits IS 'Page views in access_log, cut into visits at 30 idle minutes, without assets and bots, over a range of time';
COMMENT ON VIEW access_log_hits IS 'Page views in access_log, cut into visits at 30 idle minutes, without assets and bots';
COMMENT ON COLUMN access_log_hits.ts IS 'When the page was requested';
COMMENT ON COLUMN access_log_hits.post_pagename IS 'The path, without its query';
COMMENT ON COLUMN access_log_hits.user_agent IS 'User-Agent header';
COMMENT ON COLUMN access_log_hits.visit_referrer IS 'Referrer of the visit''s first page';
COMMENT ON COLUMN access_log_hits.first_hit_referrer IS 'Referrer of the visitor''s first page';
COMMENT ON COLUMN access_log_hits.post_visid_high IS 'The client''s address, which is half of a visitor';
COMMENT ON COLUMN access_log_hits.post_visid_low IS 'The user agent, which is the other half';
COMMENT ON COLUMN access_log_hits.visit_num IS 'Number of the visit among the visitor''s';
COMMENT ON COLUMN access_log_hits.visit_start_time_gmt IS 'Unix seconds at which the visit began';
COMMENT ON COLUMN access_log_hits.visit_page_num IS 'Place of the page in its visit';
