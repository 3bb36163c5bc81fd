-- Where visits begin and end, and what visitors use and where they are.

CREATE FUNCTION top_entry_pages(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (page text, visits bigint, bounces bigint) LANGUAGE sql AS $$
    SELECT entry_page, count(*), count(*) FILTER (WHERE hits = 1) FROM visits(since, until, site)
    WHERE entry_page IS NOT NULL
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_entry_pages AS SELECT * FROM top_entry_pages();
COMMENT ON FUNCTION top_entry_pages IS 'The pages on which most visits began, over a range of time';
COMMENT ON VIEW top_entry_pages IS 'The pages on which most visits began';
COMMENT ON COLUMN top_entry_pages.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN top_entry_pages.visits IS 'Visits that began on it';
COMMENT ON COLUMN top_entry_pages.bounces IS 'Those of exactly one hit';

CREATE FUNCTION top_exit_pages(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (page text, visits bigint) LANGUAGE sql AS $$
    SELECT exit_page, count(*) FROM visits(since, until, site)
    WHERE exit_page IS NOT NULL
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_exit_pages AS SELECT * FROM top_exit_pages();
COMMENT ON FUNCTION top_exit_pages IS 'The pages on which most visits ended, over a range of time';
COMMENT ON VIEW top_exit_pages IS 'The pages on which most visits ended';
COMMENT ON COLUMN top_exit_pages.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN top_exit_pages.visits IS 'Visits that ended on it';

CREATE FUNCTION top_devices(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (device text, operating_system text, browser text, visits bigint) LANGUAGE sql AS $$
    WITH agents AS (
        SELECT user_agent, count(*) AS visits FROM (
            SELECT min(user_agent) AS user_agent FROM hits
            WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
              AND (top_devices.site IS NULL OR site::text = top_devices.site)
            GROUP BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
        ) AS each_visit GROUP BY 1
    )
    SELECT coalesce(device_type(user_agent), 'Other'), coalesce(operating_system(user_agent), 'Other'),
           coalesce(browser_family(user_agent), 'Other'), sum(visits)::bigint
    FROM agents GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT n
$$;
CREATE VIEW top_devices AS SELECT * FROM top_devices();
COMMENT ON FUNCTION top_devices IS 'The visits from each kind of device, system and browser, over a range of time';
COMMENT ON VIEW top_devices IS 'The visits from each kind of device, system and browser';
COMMENT ON COLUMN top_devices.device IS 'Desktop, Phone, Tablet or Other';
COMMENT ON COLUMN top_devices.operating_system IS 'The operating system, or Other';
COMMENT ON COLUMN top_devices.browser IS 'The browser family, or Other';
COMMENT ON COLUMN top_devices.visits IS 'Visits with all three';

CREATE FUNCTION top_countries(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (country_code text, visits bigint) LANGUAGE sql AS $$
    SELECT country_code, count(*) FROM (
        SELECT min(country_code::text) AS country_code FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (top_countries.site IS NULL OR site::text = top_countries.site)
        GROUP BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
    ) AS each_visit
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_countries AS SELECT * FROM top_countries();
COMMENT ON FUNCTION top_countries IS 'The countries that most visits came from, over a range of time';
COMMENT ON VIEW top_countries IS 'The countries that most visits came from';
COMMENT ON COLUMN top_countries.country_code IS 'Two letters, or NULL where the country is not known';
COMMENT ON COLUMN top_countries.visits IS 'Visits from the country';

CREATE FUNCTION visitors_now(
    within interval DEFAULT '5 minutes', site text DEFAULT NULL
)
RETURNS TABLE (visitors bigint) LANGUAGE sql AS $$
    SELECT count(*) FROM (
        SELECT DISTINCT post_visid_high, post_visid_low FROM hits
        WHERE reportable AND ts >= now() - within AND ts <= now() + interval '1 minute'
          AND (visitors_now.site IS NULL OR site::text = visitors_now.site)
    ) AS present
$$;
CREATE VIEW visitors_now AS SELECT * FROM visitors_now();
COMMENT ON FUNCTION visitors_now IS 'How many visitors have had a hit in the last minutes';
COMMENT ON VIEW visitors_now IS 'How many visitors have had a hit in the last minutes';
COMMENT ON COLUMN visitors_now.visitors IS 'Visitors with a hit in that time';
