-- Where visits come from: by their referrer, and by the UTM parameters of their first page.

CREATE FUNCTION traffic_channel(source text, medium text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN medium ~* '^(cp[acmv]|ppc|paid.*|display|banner|retargeting)$' THEN 'Paid'
        WHEN medium ~* '^(e[-_ ]?mail|newsletter)$' OR source ~* '^(e[-_ ]?mail|newsletter|outlook|com\.google\.android\.gm)(\.|$)|^mail\.'
            THEN 'Email'
        WHEN source ~* '^(chatgpt|openai|claude|perplexity|gemini|copilot)(\.|$)' THEN 'AI'
        WHEN medium ~* '^organic$'
          OR source ~* '^(google|bing|duckduckgo|yahoo|yandex|baidu|ecosia|brave|kagi|startpage|qwant|naver)(\.|$)'
          OR source = 'com.google.android.googlequicksearchbox' THEN 'Search'
        WHEN medium ~* '^social' OR source IN ('t.co', 'x.com', 'lnkd.in', 't.me')
          OR source ~* '^(facebook|instagram|twitter|linkedin|reddit|youtube|tiktok|pinterest|threads|bsky|mastodon|ycombinator)(\.|$)'
            THEN 'Social'
        WHEN source IS NOT NULL OR medium IS NOT NULL THEN 'Referral'
        ELSE 'Direct'
    END
$$;
COMMENT ON FUNCTION traffic_channel IS 'The kind of a source: Direct, Search, Social, Email, Paid, AI or Referral';

CREATE FUNCTION traffic_source(url text, referrer text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(nullif(url_parameter(url, 'utm_source'), ''), nullif(url_parameter(url, 'ref'), ''),
                    -- These services are not what the rest of their domain is, and an app has no domain.
                    CASE WHEN url_host(referrer) ~ '^(mail|outlook|docs|gemini|copilot)\.' OR referrer LIKE 'android-app:%'
                         THEN url_host(referrer) ELSE url_domain(referrer) END)
$$;
COMMENT ON FUNCTION traffic_source IS 'The source of a visit that began at a URL: its utm_source or ref, else the referrer''s domain';

CREATE FUNCTION visit_sources(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (
    channel text, source text, medium text, campaign text, visits bigint, revenue numeric
) LANGUAGE sql AS $$
    WITH landings AS (
        SELECT any_value(post_page_url ORDER BY visit_page_num, ts, page) AS url,
               min(visit_referrer) AS referrer, sum(revenue) AS revenue
        FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (visit_sources.site IS NULL OR site::text = visit_sources.site)
        GROUP BY post_visid_high, post_visid_low, visit_num, visit_start_time_gmt
    ), tagged AS (
        SELECT traffic_source(url, referrer) AS source,
               nullif(url_parameter(url, 'utm_medium'), '') AS medium,
               nullif(url_parameter(url, 'utm_campaign'), '') AS campaign,
               count(*) AS visits, coalesce(sum(revenue), 0) AS revenue
        FROM landings GROUP BY 1, 2, 3
    )
    SELECT traffic_channel(source, medium), * FROM tagged
$$;
CREATE VIEW visit_sources AS SELECT * FROM visit_sources();
COMMENT ON FUNCTION visit_sources IS 'The visits from each source, medium and campaign, over a range of time';
COMMENT ON VIEW visit_sources IS 'The visits from each source, medium and campaign';
COMMENT ON COLUMN visit_sources.channel IS 'Direct, Search, Social, Email, Paid, AI or Referral';
COMMENT ON COLUMN visit_sources.source IS 'utm_source or ref, else the referrer''s domain; NULL for a direct visit';
COMMENT ON COLUMN visit_sources.medium IS 'utm_medium';
COMMENT ON COLUMN visit_sources.campaign IS 'utm_campaign';
COMMENT ON COLUMN visit_sources.visits IS 'Visits that began so';
COMMENT ON COLUMN visit_sources.revenue IS 'The sum of their orders, or 0 without any';

CREATE FUNCTION top_channels(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, site text DEFAULT NULL
)
RETURNS TABLE (channel text, visits bigint, revenue numeric) LANGUAGE sql AS $$
    SELECT channel, sum(visits)::bigint, sum(revenue) FROM visit_sources(since, until, site)
    GROUP BY 1 ORDER BY 2 DESC, 1
$$;
CREATE VIEW top_channels AS SELECT * FROM top_channels();
COMMENT ON FUNCTION top_channels IS 'The visits that came by each channel, over a range of time';
COMMENT ON VIEW top_channels IS 'The visits that came by each channel';
COMMENT ON COLUMN top_channels.channel IS 'Direct, Search, Social, Email, Paid, AI or Referral';
COMMENT ON COLUMN top_channels.visits IS 'Visits that came by it';
COMMENT ON COLUMN top_channels.revenue IS 'The sum of their orders, or 0 without any';

CREATE FUNCTION top_sources(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (source text, channel text, visits bigint, revenue numeric) LANGUAGE sql AS $$
    SELECT source, channel, sum(visits)::bigint, sum(revenue) FROM visit_sources(since, until, site)
    GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT n
$$;
CREATE VIEW top_sources AS SELECT * FROM top_sources();
COMMENT ON FUNCTION top_sources IS 'The sources that sent most visits, over a range of time';
COMMENT ON VIEW top_sources IS 'The sources that sent most visits';
COMMENT ON COLUMN top_sources.source IS 'utm_source or ref, else the referrer''s domain; NULL for a direct visit';
COMMENT ON COLUMN top_sources.channel IS 'Direct, Search, Social, Email, Paid, AI or Referral';
COMMENT ON COLUMN top_sources.visits IS 'Visits from the source';
COMMENT ON COLUMN top_sources.revenue IS 'The sum of their orders, or 0 without any';

CREATE FUNCTION top_campaigns(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (
    campaign text, source text, medium text, visits bigint, revenue numeric
) LANGUAGE sql AS $$
    SELECT campaign, source, medium, visits, revenue FROM visit_sources(since, until, site)
    WHERE campaign IS NOT NULL
    ORDER BY 4 DESC, 1, 2, 3 LIMIT n
$$;
CREATE VIEW top_campaigns AS SELECT * FROM top_campaigns();
COMMENT ON FUNCTION top_campaigns IS 'The UTM campaigns that brought most visits, over a range of time';
COMMENT ON VIEW top_campaigns IS 'The UTM campaigns that brought most visits';
COMMENT ON COLUMN top_campaigns.campaign IS 'utm_campaign';
COMMENT ON COLUMN top_campaigns.source IS 'utm_source or ref, else the referrer''s domain; NULL for a direct visit';
COMMENT ON COLUMN top_campaigns.medium IS 'utm_medium';
COMMENT ON COLUMN top_campaigns.visits IS 'Visits that began with them';
COMMENT ON COLUMN top_campaigns.revenue IS 'The sum of their orders, or 0 without any';
