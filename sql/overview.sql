-- The headline figures of a range, and their course over time. A visitor counts once in each row.

CREATE FUNCTION overview(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    visitors bigint, visits bigint, pageviews bigint,
    bounce_rate double precision, visit_seconds double precision, revenue numeric
) LANGUAGE sql AS $$
    WITH people AS (
        SELECT count(*) AS visitors FROM (
            SELECT DISTINCT post_visid_high, post_visid_low FROM hits
            WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
              AND (overview.site IS NULL OR site::text = overview.site)
        ) AS each_visitor
    ), totals AS (
        SELECT count(*), coalesce(sum(pageviews), 0)::bigint, avg((hits = 1)::int::float8),
               avg(date_part('epoch', duration)), coalesce(sum(revenue), 0)
        FROM visits(since, until, site)
    )
    SELECT * FROM people, totals
$$;
CREATE VIEW overview AS SELECT * FROM overview();
COMMENT ON FUNCTION overview IS 'The headline figures, over a range of time';
COMMENT ON VIEW overview IS 'The headline figures';
COMMENT ON COLUMN overview.visitors IS 'Visitors with a hit';
COMMENT ON COLUMN overview.visits IS 'Visits with a hit';
COMMENT ON COLUMN overview.pageviews IS 'Hits that have a page';
COMMENT ON COLUMN overview.bounce_rate IS 'The share of visits with exactly one hit, from 0 to 1';
COMMENT ON COLUMN overview.visit_seconds IS 'The mean time from a visit''s first hit to its last';
COMMENT ON COLUMN overview.revenue IS 'The sum of the orders, or 0 without any';

CREATE FUNCTION timeline(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, unit text DEFAULT 'day', site text DEFAULT NULL
)
RETURNS TABLE (time timestamptz, visitors bigint, visits bigint, pageviews bigint, revenue numeric) LANGUAGE sql AS $$
    WITH each_visit AS (
        SELECT date_trunc(unit, ts) AS began, post_visid_high, post_visid_low,
               count(page) AS pageviews, sum(revenue) AS revenue
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (timeline.site IS NULL OR site::text = timeline.site)
        GROUP BY 1, 2, 3, visit_num, visit_start_time_gmt
    ), each_visitor AS (
        SELECT began, count(*) AS visits, sum(pageviews)::bigint AS pageviews, sum(revenue) AS revenue
        FROM each_visit GROUP BY 1, post_visid_high, post_visid_low
    )
    SELECT began, count(*), sum(visits)::bigint, sum(pageviews)::bigint, coalesce(sum(revenue), 0)
    FROM each_visitor GROUP BY 1 ORDER BY 1
$$;
CREATE VIEW timeline AS SELECT * FROM timeline();
COMMENT ON FUNCTION timeline IS 'Visitors, visits, page views and revenue in each hour, day, week or month with hits, over a range of time';
COMMENT ON VIEW timeline IS 'Visitors, visits, page views and revenue on each day with hits';
COMMENT ON COLUMN timeline.time IS 'When the period began, in the session''s time zone';
COMMENT ON COLUMN timeline.visitors IS 'Visitors with a hit in it';
COMMENT ON COLUMN timeline.visits IS 'Visits with a hit in it';
COMMENT ON COLUMN timeline.pageviews IS 'Hits that have a page';
COMMENT ON COLUMN timeline.revenue IS 'The sum of the orders, or 0 without any';
