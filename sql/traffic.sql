-- Adobe's standard metrics, and the visits, products and events behind them. As with the named
-- queries, each counts the reportable hits with since <= ts < until.

CREATE FUNCTION traffic(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    day date, visits bigint, visitors bigint, pageviews bigint, bounces bigint,
    orders bigint, units bigint, revenue numeric
) LANGUAGE sql AS $$
    WITH counted AS (
        SELECT ts::date AS day, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt,
               page, revenue, post_product_list
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (traffic.site IS NULL OR site::text = traffic.site)
    ), totals AS (
        SELECT day, count(page) AS pageviews, count(revenue) AS orders, sum(revenue) AS revenue,
               sum(CASE WHEN revenue IS NOT NULL THEN product_quantity(post_product_list) END) AS units
        FROM counted GROUP BY 1
    ), day_visits AS (
        SELECT day, count(*) AS visits
        FROM (SELECT DISTINCT day, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt FROM counted) v
        GROUP BY 1
    ), day_visitors AS (
        SELECT day, count(*) AS visitors
        FROM (SELECT DISTINCT day, post_visid_high, post_visid_low FROM counted) v
        GROUP BY 1
    ), lone_hits AS (
        -- A visit that the range cuts is no bounce, and Adobe ends a visit after 12 hours.
        SELECT min(ts) AS ts FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since - interval '12 hours')
                         AND (until IS NULL OR ts < until + interval '12 hours')
          AND (traffic.site IS NULL OR site::text = traffic.site)
        GROUP BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
        HAVING count(*) = 1
    ), day_bounces AS (
        SELECT ts::date AS day, count(*) AS bounces FROM lone_hits
        WHERE (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
        GROUP BY 1
    )
    SELECT day, visits, visitors, pageviews, coalesce(bounces, 0),
           orders, coalesce(units, 0)::bigint, coalesce(revenue, 0)
    FROM totals JOIN day_visits USING (day) JOIN day_visitors USING (day) LEFT JOIN day_bounces USING (day)
    ORDER BY 1
$$;
CREATE VIEW traffic AS SELECT * FROM traffic();
COMMENT ON FUNCTION traffic IS 'Adobe''s standard metrics for each day with hits, over a range of time';
COMMENT ON VIEW traffic IS 'Adobe''s standard metrics for each day with hits';
COMMENT ON COLUMN traffic.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN traffic.visits IS 'Visits with a hit on that day';
COMMENT ON COLUMN traffic.visitors IS 'Visitors with a hit on that day';
COMMENT ON COLUMN traffic.pageviews IS 'Hits that have a page';
COMMENT ON COLUMN traffic.bounces IS 'Visits of exactly one hit';
COMMENT ON COLUMN traffic.orders IS 'Purchases that are not duplicates';
COMMENT ON COLUMN traffic.units IS 'Sum of the quantities ordered';
COMMENT ON COLUMN traffic.revenue IS 'Sum of the prices ordered';

CREATE FUNCTION visits(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    post_visid_high text, post_visid_low text, visit_num bigint, visit_start_time_gmt bigint,
    started_at timestamptz, duration interval, hits bigint, pageviews bigint,
    entry_page text, exit_page text, referrer_domain text, revenue numeric
) LANGUAGE sql AS $$
    SELECT post_visid_high, post_visid_low, visit_num, visit_start_time_gmt,
           min(ts), max(ts) - min(ts), count(*), count(page),
           any_value(page ORDER BY visit_page_num, ts, page),
           any_value(page ORDER BY visit_page_num DESC, ts DESC, page DESC),
           min(referrer_domain), coalesce(sum(revenue), 0)
    FROM hits
    WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
      AND (visits.site IS NULL OR site::text = visits.site)
    GROUP BY 1, 2, 3, 4
$$;
CREATE VIEW visits AS SELECT * FROM visits();
COMMENT ON FUNCTION visits IS 'A row for each visit, over a range of time';
COMMENT ON VIEW visits IS 'A row for each visit';
COMMENT ON COLUMN visits.post_visid_high IS 'First half of the visitor id';
COMMENT ON COLUMN visits.post_visid_low IS 'Second half of the visitor id';
COMMENT ON COLUMN visits.visit_num IS 'Number of the visit among the visitor''s';
COMMENT ON COLUMN visits.visit_start_time_gmt IS 'Unix seconds at which the visit began';
COMMENT ON COLUMN visits.started_at IS 'Time of the first hit';
COMMENT ON COLUMN visits.duration IS 'From the first hit to the last';
COMMENT ON COLUMN visits.hits IS 'Hits of any kind; 1 is a bounce';
COMMENT ON COLUMN visits.pageviews IS 'Hits that have a page';
COMMENT ON COLUMN visits.entry_page IS 'The first page viewed';
COMMENT ON COLUMN visits.exit_page IS 'The last page viewed';
COMMENT ON COLUMN visits.referrer_domain IS 'The domain that the visit came from';
COMMENT ON COLUMN visits.revenue IS 'The sum of the orders, or 0 without any';

CREATE FUNCTION hit_products(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    ts timestamptz, post_visid_high text, post_visid_low text, visit_num bigint, visit_start_time_gmt bigint,
    page text, ordered boolean, category text, product text, quantity bigint, price numeric,
    events jsonb, evars jsonb
) LANGUAGE sql AS $$
    SELECT ts, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt, page, revenue IS NOT NULL,
           product_category(item), product_name(item), product_quantity(item), product_price(item),
           product_events(item), product_evars(item)
    FROM (
        SELECT ts, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt, page, revenue,
               unnest(list_items(post_product_list)) AS item
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (hit_products.site IS NULL OR site::text = hit_products.site)
          AND post_product_list IS NOT NULL
    ) listed
    -- Adobe writes a list of one empty product on hits that have none.
    WHERE coalesce(product_category(item), product_name(item)) IS NOT NULL
       OR coalesce(product_price(item), product_quantity(item)) IS NOT NULL
       OR product_events(item) <> '{}'
$$;
CREATE VIEW hit_products AS SELECT * FROM hit_products();
COMMENT ON FUNCTION hit_products IS 'A row for each product of each hit, over a range of time';
COMMENT ON VIEW hit_products IS 'A row for each product of each hit';
COMMENT ON COLUMN hit_products.ts IS 'When the hit happened';
COMMENT ON COLUMN hit_products.post_visid_high IS 'First half of the visitor id';
COMMENT ON COLUMN hit_products.post_visid_low IS 'Second half of the visitor id';
COMMENT ON COLUMN hit_products.visit_num IS 'Number of the visit among the visitor''s';
COMMENT ON COLUMN hit_products.visit_start_time_gmt IS 'Unix seconds at which the visit began';
COMMENT ON COLUMN hit_products.page IS 'The hit''s page';
COMMENT ON COLUMN hit_products.ordered IS 'Whether the hit is an order';
COMMENT ON COLUMN hit_products.category IS 'The product''s category';
COMMENT ON COLUMN hit_products.product IS 'The product''s name or id';
COMMENT ON COLUMN hit_products.quantity IS 'Units on this line';
COMMENT ON COLUMN hit_products.price IS 'The total of the line, not the price of a unit';
COMMENT ON COLUMN hit_products.events IS 'The line''s events, by id';
COMMENT ON COLUMN hit_products.evars IS 'The line''s merchandising eVars, by id';

CREATE FUNCTION hit_events(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    ts timestamptz, post_visid_high text, post_visid_low text, visit_num bigint, visit_start_time_gmt bigint,
    page text, event bigint, value numeric
) LANGUAGE sql AS $$
    SELECT ts, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt, page,
           event_id(item), event_value(item)
    FROM (
        SELECT ts, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt, page,
               unnest(list_items(post_event_list)) AS item
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (hit_events.site IS NULL OR site::text = hit_events.site)
          AND post_event_list IS NOT NULL
    ) listed
    WHERE event_id(item) IS NOT NULL
$$;
CREATE VIEW hit_events AS SELECT * FROM hit_events();
COMMENT ON FUNCTION hit_events IS 'A row for each event of each hit, over a range of time';
COMMENT ON VIEW hit_events IS 'A row for each event of each hit';
COMMENT ON COLUMN hit_events.ts IS 'When the hit happened';
COMMENT ON COLUMN hit_events.post_visid_high IS 'First half of the visitor id';
COMMENT ON COLUMN hit_events.post_visid_low IS 'Second half of the visitor id';
COMMENT ON COLUMN hit_events.visit_num IS 'Number of the visit among the visitor''s';
COMMENT ON COLUMN hit_events.visit_start_time_gmt IS 'Unix seconds at which the visit began';
COMMENT ON COLUMN hit_events.page IS 'The hit''s page';
COMMENT ON COLUMN hit_events.event IS 'Adobe''s id of the event; lookup.event has its name';
COMMENT ON COLUMN hit_events.value IS 'The amount of a numeric or currency event';
