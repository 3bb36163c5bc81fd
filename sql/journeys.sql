-- What visitors do over time, whatever visits and days that takes.

CREATE FUNCTION funnel(
    pages text[], within interval DEFAULT NULL,
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (step bigint, page text, visitors bigint) LANGUAGE sql AS $$
    WITH steps AS (
        SELECT * FROM unnest(pages) WITH ORDINALITY AS listed (page, step)
    ), depths AS (
        SELECT funnel_depth(ts, step, within) AS depth
        FROM hits JOIN steps USING (page)
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (funnel.site IS NULL OR site::text = funnel.site)
        GROUP BY post_visid_high, post_visid_low
    )
    SELECT step, page, count(depth) FROM steps LEFT JOIN depths ON depth >= step
    GROUP BY 1, 2 ORDER BY 1
$$;
COMMENT ON FUNCTION funnel IS 'How many visitors saw the pages in order, within a time from the first';

CREATE FUNCTION retention(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, unit text DEFAULT 'day', site text DEFAULT NULL
)
RETURNS TABLE (cohort date, period bigint, visitors bigint, cohort_size bigint) LANGUAGE sql AS $$
    WITH active AS (
        SELECT DISTINCT post_visid_high, post_visid_low, date_trunc(unit, ts)::date AS began FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (retention.site IS NULL OR site::text = retention.site)
    ), returns AS (
        SELECT cohort, began, count(*) AS visitors
        FROM (SELECT min(began) OVER (PARTITION BY post_visid_high, post_visid_low) AS cohort, began FROM active) a
        GROUP BY 1, 2
    )
    SELECT cohort,
           round((began - cohort) / cohort_days(unit))::bigint,
           visitors, max(visitors) OVER (PARTITION BY cohort)
    FROM returns ORDER BY 1, 2
$$;
CREATE VIEW retention AS SELECT * FROM retention();
COMMENT ON FUNCTION retention IS 'How many of the visitors first seen in each period came back in each later one, over a range of time';
COMMENT ON VIEW retention IS 'How many of the visitors first seen in each period came back in each later one';
COMMENT ON COLUMN retention.cohort IS 'First day of the period in which the visitors were first seen';
COMMENT ON COLUMN retention.period IS 'How many periods later; 0 is the first itself';
COMMENT ON COLUMN retention.visitors IS 'Visitors of the cohort with a hit in that period';
COMMENT ON COLUMN retention.cohort_size IS 'All visitors of the cohort';
