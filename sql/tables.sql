-- The tables that every store starts with.

CREATE TABLE hits (
    ts timestamptz NOT NULL DEFAULT to_timestamp(
        CASE WHEN post_cust_hit_time_gmt > 0 THEN post_cust_hit_time_gmt ELSE hit_time_gmt END
    ),
    day date GENERATED ALWAYS AS ((ts AT TIME ZONE 'UTC')::date) STORED,

    -- Spindle's ten. Visitor ids are unsigned 64-bit numbers, too wide for a bigint.
    post_pagename text,
    user_agent text,
    visit_referrer text,
    post_visid_high text,
    post_visid_low text,
    visit_num bigint,
    hit_time_gmt bigint,
    post_purchaseid text,
    post_product_list text,
    first_hit_referrer text,

    -- What Adobe's recipes read besides.
    post_page_url text,
    post_event_list text,
    visit_page_num bigint,
    visit_start_time_gmt bigint,
    post_cust_hit_time_gmt bigint,
    duplicate_purchase bigint,
    exclude_hit bigint,
    hit_source bigint,
    customer_perspective bigint,

    page text GENERATED ALWAYS AS (coalesce(nullif(post_pagename, ''), nullif(post_page_url, ''))) STORED,
    browser text GENERATED ALWAYS AS (coalesce(browser_family(user_agent), 'Other')) STORED,
    referrer_domain text GENERATED ALWAYS AS (url_domain(visit_referrer)) STORED,
    first_referrer_domain text GENERATED ALWAYS AS (url_domain(first_hit_referrer)) STORED,
    revenue numeric(18, 4) GENERATED ALWAYS AS (
        CASE WHEN CASE WHEN post_event_list <> ''
                       THEN event_count(post_event_list, 1) > 0 AND coalesce(duplicate_purchase, 0) <> 1
                       ELSE post_purchaseid NOT IN ('', '::hash::0', '::empty::') END
             THEN coalesce(product_price(post_product_list), 0) END
    ) STORED,
    reportable boolean GENERATED ALWAYS AS (
        coalesce(exclude_hit, 0) = 0
        AND coalesce(customer_perspective, 0) = 0
        AND coalesce(hit_source, 0) NOT IN (5, 7, 8, 9)
    ) STORED,

    -- What the collector and logs give besides.
    site text,
    event_name text,
    properties jsonb,
    message_id text,
    user_id text,
    country_code text,

    -- Milliseconds taken for seconds land tens of thousands of years from now.
    CONSTRAINT unix_times_are_in_seconds CHECK (ts < '10000-01-01 00:00+00')
) PARTITION BY RANGE (ts) WITH (
    cluster_by = 'post_visid_high, post_visid_low, visit_num, visit_start_time_gmt',
    order_by = 'visit_page_num, ts, page'
);

CREATE TABLE metrics (
    ts timestamptz NOT NULL,
    metric text NOT NULL,
    tags jsonb NOT NULL DEFAULT '{}',
    value double precision,
    PRIMARY KEY (metric, tags, ts),
    CONSTRAINT tags_are_string_pairs CHECK (is_tags(tags))
) PARTITION BY RANGE (ts) WITH (order_by = 'metric, tags, ts', on_conflict = 'replace');

CREATE TABLE access_log (
    ts timestamptz NOT NULL,
    client text,
    remote_user text,
    request text,
    method text,
    target text,
    protocol text,
    status integer,
    bytes bigint,
    referrer text,
    user_agent text,
    browser text GENERATED ALWAYS AS (coalesce(browser_family(user_agent), 'Other')) STORED,
    referrer_domain text GENERATED ALWAYS AS (url_domain(referrer)) STORED
) PARTITION BY RANGE (ts);

COMMENT ON TABLE hits IS 'Web analytics hits: page views, link clicks and orders';
COMMENT ON COLUMN hits.ts IS 'When the hit happened';
COMMENT ON COLUMN hits.day IS 'The UTC day of ts, which is the partition';
COMMENT ON COLUMN hits.post_pagename IS 'Name of the page, if the site gave one';
COMMENT ON COLUMN hits.user_agent IS 'User-Agent header';
COMMENT ON COLUMN hits.visit_referrer IS 'URL that the visit came from';
COMMENT ON COLUMN hits.post_visid_high IS 'First half of the visitor id';
COMMENT ON COLUMN hits.post_visid_low IS 'Second half of the visitor id';
COMMENT ON COLUMN hits.visit_num IS 'Number of the visit among the visitor''s';
COMMENT ON COLUMN hits.hit_time_gmt IS 'Unix seconds at which the hit was received';
COMMENT ON COLUMN hits.post_purchaseid IS 'Purchase id';
COMMENT ON COLUMN hits.post_product_list IS 'Products, each category;name;quantity;price;events;evars';
COMMENT ON COLUMN hits.first_hit_referrer IS 'URL that the visitor''s first visit came from';
COMMENT ON COLUMN hits.post_page_url IS 'URL of the page';
COMMENT ON COLUMN hits.post_event_list IS 'Events, each id or id=number; 1 is a purchase';
COMMENT ON COLUMN hits.visit_page_num IS 'Place of the hit in its visit';
COMMENT ON COLUMN hits.visit_start_time_gmt IS 'Unix seconds at which the visit began';
COMMENT ON COLUMN hits.post_cust_hit_time_gmt IS 'Unix seconds stamped by the sender';
COMMENT ON COLUMN hits.duplicate_purchase IS '1 if the order was already counted';
COMMENT ON COLUMN hits.exclude_hit IS 'Not 0 for a bot, or if Adobe excluded the hit';
COMMENT ON COLUMN hits.hit_source IS 'How the hit arrived; 5, 7, 8 and 9 are uploads';
COMMENT ON COLUMN hits.customer_perspective IS '1 for an app in the background';
COMMENT ON COLUMN hits.page IS 'Page name, else URL; a hit with a page is a page view';
COMMENT ON COLUMN hits.browser IS 'Browser family, or Other';
COMMENT ON COLUMN hits.referrer_domain IS 'Registrable domain of visit_referrer';
COMMENT ON COLUMN hits.first_referrer_domain IS 'Registrable domain of first_hit_referrer';
COMMENT ON COLUMN hits.revenue IS 'Sum of an order''s prices; NULL if the hit is no order';
COMMENT ON COLUMN hits.reportable IS 'False for bots, and for hits that Adobe''s reports leave out';
COMMENT ON COLUMN hits.site IS 'The site, which is the role whose key sent the hit';
COMMENT ON COLUMN hits.event_name IS 'Name of an event that is no page view';
COMMENT ON COLUMN hits.properties IS 'What the sender said about the event';
COMMENT ON COLUMN hits.message_id IS 'The sender''s id of the event, by which it is stored once';
COMMENT ON COLUMN hits.user_id IS 'The sender''s id of a user who has logged in';
COMMENT ON COLUMN hits.country_code IS 'The two letters of the visitor''s country';

COMMENT ON TABLE metrics IS 'Points of metric series; the latest write of a point wins';
COMMENT ON COLUMN metrics.ts IS 'Time of the point';
COMMENT ON COLUMN metrics.metric IS 'Name of the metric';
COMMENT ON COLUMN metrics.tags IS 'String pairs that tell the metric''s series apart';
COMMENT ON COLUMN metrics.value IS 'Measured value, or NULL where the series ends';

COMMENT ON TABLE access_log IS 'Requests from web server logs';
COMMENT ON COLUMN access_log.ts IS 'When the request was received';
COMMENT ON COLUMN access_log.client IS 'Address or host name of the client';
COMMENT ON COLUMN access_log.remote_user IS 'Authenticated user';
COMMENT ON COLUMN access_log.request IS 'The request line as sent';
COMMENT ON COLUMN access_log.method IS 'HTTP method';
COMMENT ON COLUMN access_log.target IS 'Path and query';
COMMENT ON COLUMN access_log.protocol IS 'HTTP version';
COMMENT ON COLUMN access_log.status IS 'HTTP status';
COMMENT ON COLUMN access_log.bytes IS 'Size of the response';
COMMENT ON COLUMN access_log.referrer IS 'Referer header';
COMMENT ON COLUMN access_log.user_agent IS 'User-Agent header';
COMMENT ON COLUMN access_log.browser IS 'Browser family, or Other';
COMMENT ON COLUMN access_log.referrer_domain IS 'Registrable domain of referrer';
