-- The named queries. Each counts the reportable hits with since <= ts < until, where a NULL bound
-- is open, of one site or of all. It ships as a function of those and as a view over everything.
-- Within a query of hits, a bare `site` is the column, so the argument goes by its full name or number.
-- Counts sort downwards, ties by name, and days upwards in the session's time zone.

CREATE FUNCTION pageviews(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (day date, pageviews bigint) LANGUAGE sql AS $$
    SELECT ts::date, count(page) FROM hits
    WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
      AND (pageviews.site IS NULL OR site::text = pageviews.site)
    GROUP BY 1 ORDER BY 1
$$;
CREATE VIEW pageviews AS SELECT * FROM pageviews();
COMMENT ON FUNCTION pageviews IS 'Page views on each day with hits, over a range of time';
COMMENT ON VIEW pageviews IS 'Page views on each day with hits';
COMMENT ON COLUMN pageviews.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN pageviews.pageviews IS 'Hits that have a page';

CREATE FUNCTION revenue(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (day date, revenue numeric) LANGUAGE sql AS $$
    SELECT ts::date, coalesce(sum(revenue), 0) FROM hits
    WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
      AND (revenue.site IS NULL OR site::text = revenue.site)
    GROUP BY 1 ORDER BY 1
$$;
CREATE VIEW revenue AS SELECT * FROM revenue();
COMMENT ON FUNCTION revenue IS 'Revenue on each day with hits, over a range of time';
COMMENT ON VIEW revenue IS 'Revenue on each day with hits';
COMMENT ON COLUMN revenue.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN revenue.revenue IS 'The sum of the orders, or 0 without any';

CREATE FUNCTION pages_by_day(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (day date, page text, pageviews bigint) LANGUAGE sql AS $$
    SELECT ts::date, page, count(*) FROM hits
    WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
      AND (pages_by_day.site IS NULL OR site::text = pages_by_day.site)
      AND page IS NOT NULL
    GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2
$$;
CREATE VIEW pages_by_day AS SELECT * FROM pages_by_day();
COMMENT ON FUNCTION pages_by_day IS 'Views of every page on each day, over a range of time';
COMMENT ON VIEW pages_by_day IS 'Views of every page on each day';
COMMENT ON COLUMN pages_by_day.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN pages_by_day.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN pages_by_day.pageviews IS 'Views of the page on that day';

CREATE FUNCTION top_pages(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (page text, pageviews bigint) LANGUAGE sql AS $$
    SELECT page, count(*) FROM hits
    WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
      AND (top_pages.site IS NULL OR site::text = top_pages.site)
      AND page IS NOT NULL
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_pages AS SELECT * FROM top_pages();
COMMENT ON FUNCTION top_pages IS 'The most viewed pages, over a range of time';
COMMENT ON VIEW top_pages IS 'The most viewed pages';
COMMENT ON COLUMN top_pages.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN top_pages.pageviews IS 'Views of the page';

CREATE FUNCTION top_pages_by_browser(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 5, per_page bigint DEFAULT 3, site text DEFAULT NULL
)
RETURNS TABLE (page text, pageviews bigint, browser text, browser_pageviews bigint) LANGUAGE sql AS $$
    WITH leaders AS (SELECT * FROM top_pages(since, until, n, site)),
    pairs AS (
        SELECT page, browser, count(*) AS views FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (top_pages_by_browser.site IS NULL OR site::text = top_pages_by_browser.site)
          AND page IN (SELECT page FROM leaders)
        GROUP BY 1, 2
    ), ranked AS (
        SELECT *, row_number() OVER (PARTITION BY page ORDER BY views DESC, browser) AS place
        FROM pairs
    )
    SELECT page, pageviews, browser, views FROM leaders JOIN ranked USING (page)
    WHERE per_page IS NULL OR place <= per_page
    ORDER BY 2 DESC, 1, 4 DESC, 3
$$;
CREATE VIEW top_pages_by_browser AS SELECT * FROM top_pages_by_browser();
COMMENT ON FUNCTION top_pages_by_browser IS 'The most viewed pages, with the browsers that viewed each most, over a range of time';
COMMENT ON VIEW top_pages_by_browser IS 'The most viewed pages, with the browsers that viewed each most';
COMMENT ON COLUMN top_pages_by_browser.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN top_pages_by_browser.pageviews IS 'Views of the page';
COMMENT ON COLUMN top_pages_by_browser.browser IS 'The browser family';
COMMENT ON COLUMN top_pages_by_browser.browser_pageviews IS 'Views of the page in that browser';

CREATE FUNCTION top_pages_by_previous_top_pages(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 5, per_page bigint DEFAULT 5, site text DEFAULT NULL
)
RETURNS TABLE (page text, pageviews bigint, previous_page text, transitions bigint) LANGUAGE sql AS $$
    WITH leaders AS (SELECT * FROM top_pages(since, until, n, site)),
    steps AS (
        SELECT page, lag(page) OVER (
            PARTITION BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
            ORDER BY visit_page_num, ts, page
        ) AS previous_page
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND ($5 IS NULL OR site::text = $5)
          AND page IS NOT NULL
    ), pairs AS (
        SELECT page, previous_page, count(*) AS transitions FROM steps
        WHERE page IN (SELECT page FROM leaders)
        GROUP BY 1, 2
    ), ranked AS (
        SELECT *, row_number() OVER (PARTITION BY page ORDER BY transitions DESC, previous_page) AS place
        FROM pairs WHERE previous_page <> page
    )
    SELECT page, pageviews, previous_page, transitions FROM leaders JOIN ranked USING (page)
    WHERE per_page IS NULL OR place <= per_page
    ORDER BY 2 DESC, 1, 4 DESC, 3
$$;
CREATE VIEW top_pages_by_previous_top_pages AS SELECT * FROM top_pages_by_previous_top_pages();
COMMENT ON FUNCTION top_pages_by_previous_top_pages IS 'The most viewed pages, with the pages most often seen just before each, over a range of time';
COMMENT ON VIEW top_pages_by_previous_top_pages IS 'The most viewed pages, with the pages most often seen just before each';
COMMENT ON COLUMN top_pages_by_previous_top_pages.page IS 'The page''s name, or else its URL';
COMMENT ON COLUMN top_pages_by_previous_top_pages.pageviews IS 'Views of the page';
COMMENT ON COLUMN top_pages_by_previous_top_pages.previous_page IS 'The page viewed just before it in a visit';
COMMENT ON COLUMN top_pages_by_previous_top_pages.transitions IS 'How often that happened; a reload is no transition';

CREATE FUNCTION top_referring_domains(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 5, site text DEFAULT NULL
)
RETURNS TABLE (domain text, visits bigint) LANGUAGE sql AS $$
    SELECT referrer_domain, count(*) FROM (
        SELECT DISTINCT referrer_domain, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (top_referring_domains.site IS NULL OR site::text = top_referring_domains.site)
          AND referrer_domain IS NOT NULL
    ) AS referred
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_referring_domains AS SELECT * FROM top_referring_domains();
COMMENT ON FUNCTION top_referring_domains IS 'The domains that referred most visits, over a range of time';
COMMENT ON VIEW top_referring_domains IS 'The domains that referred most visits';
COMMENT ON COLUMN top_referring_domains.domain IS 'The registrable domain of the visit''s referrer';
COMMENT ON COLUMN top_referring_domains.visits IS 'Distinct visits from the domain';

CREATE FUNCTION revenue_from_top_referring_domains(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 5, site text DEFAULT NULL
)
RETURNS TABLE (domain text, visits bigint, day date, revenue numeric) LANGUAGE sql AS $$
    WITH leaders AS (SELECT * FROM top_referring_domains(since, until, n, site)),
    sales AS (
        SELECT referrer_domain AS domain, ts::date AS day, sum(revenue) AS revenue FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND ($4 IS NULL OR site::text = $4)
          AND revenue IS NOT NULL AND referrer_domain IN (SELECT domain FROM leaders)
        GROUP BY 1, 2
    )
    SELECT domain, visits, day, coalesce(sales.revenue, 0)
    FROM leaders CROSS JOIN (SELECT day FROM pageviews(since, until, site)) AS days
    LEFT JOIN sales USING (domain, day)
    ORDER BY 2 DESC, 1, 3
$$;
CREATE VIEW revenue_from_top_referring_domains AS SELECT * FROM revenue_from_top_referring_domains();
COMMENT ON FUNCTION revenue_from_top_referring_domains IS 'Daily revenue from the domains that referred most visits, over a range of time';
COMMENT ON VIEW revenue_from_top_referring_domains IS 'Daily revenue from the domains that referred most visits';
COMMENT ON COLUMN revenue_from_top_referring_domains.domain IS 'The registrable domain of the visit''s referrer';
COMMENT ON COLUMN revenue_from_top_referring_domains.visits IS 'Distinct visits from the domain';
COMMENT ON COLUMN revenue_from_top_referring_domains.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN revenue_from_top_referring_domains.revenue IS 'The sum of those orders on that day, or 0 without any';

CREATE FUNCTION revenue_from_top_referring_domains_first_visit_google(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 5, site text DEFAULT NULL
)
RETURNS TABLE (domain text, visits bigint, day date, revenue numeric) LANGUAGE sql AS $$
    WITH leaders AS (SELECT * FROM top_referring_domains(since, until, n, site)),
    sales AS (
        SELECT referrer_domain AS domain, ts::date AS day, sum(revenue) AS revenue FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND ($4 IS NULL OR site::text = $4)
          AND revenue IS NOT NULL AND referrer_domain IN (SELECT domain FROM leaders)
          AND first_referrer_domain LIKE 'google.%'
        GROUP BY 1, 2
    )
    SELECT domain, visits, day, coalesce(sales.revenue, 0)
    FROM leaders CROSS JOIN (SELECT day FROM pageviews(since, until, site)) AS days
    LEFT JOIN sales USING (domain, day)
    ORDER BY 2 DESC, 1, 3
$$;
CREATE VIEW revenue_from_top_referring_domains_first_visit_google AS SELECT * FROM revenue_from_top_referring_domains_first_visit_google();
COMMENT ON FUNCTION revenue_from_top_referring_domains_first_visit_google IS 'Daily revenue from the domains that referred most visits, of visitors who first came from Google, over a range of time';
COMMENT ON VIEW revenue_from_top_referring_domains_first_visit_google IS 'Daily revenue from the domains that referred most visits, of visitors who first came from Google';
COMMENT ON COLUMN revenue_from_top_referring_domains_first_visit_google.domain IS 'The registrable domain of the visit''s referrer';
COMMENT ON COLUMN revenue_from_top_referring_domains_first_visit_google.visits IS 'Distinct visits from the domain';
COMMENT ON COLUMN revenue_from_top_referring_domains_first_visit_google.day IS 'The day in the session''s time zone';
COMMENT ON COLUMN revenue_from_top_referring_domains_first_visit_google.revenue IS 'The sum of those orders on that day, or 0 without any';
