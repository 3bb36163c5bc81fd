-- The events that a site sends besides its page views.

CREATE FUNCTION top_events(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (event_name text, events bigint, visitors bigint, revenue numeric) LANGUAGE sql AS $$
    SELECT event_name, sum(events)::bigint, count(*), coalesce(sum(revenue), 0) FROM (
        SELECT event_name, count(*) AS events, sum(revenue) AS revenue FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (top_events.site IS NULL OR site::text = top_events.site)
          AND event_name IS NOT NULL
        GROUP BY 1, post_visid_high, post_visid_low
    ) AS each_visitor
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT n
$$;
CREATE VIEW top_events AS SELECT * FROM top_events();
COMMENT ON FUNCTION top_events IS 'The commonest events, over a range of time';
COMMENT ON VIEW top_events IS 'The commonest events';
COMMENT ON COLUMN top_events.event_name IS 'The name of the event';
COMMENT ON COLUMN top_events.events IS 'How often it happened';
COMMENT ON COLUMN top_events.visitors IS 'Visitors who had it';
COMMENT ON COLUMN top_events.revenue IS 'The sum of its orders, or 0 without any';

CREATE FUNCTION top_event_properties(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL,
    n bigint DEFAULT 10, site text DEFAULT NULL
)
RETURNS TABLE (event_name text, property text, value text, events bigint) LANGUAGE sql AS $$
    WITH alike AS (
        SELECT event_name, properties, count(*) AS events FROM hits
        WHERE reportable AND (since IS NULL OR ts >= since) AND (until IS NULL OR ts < until)
          AND (top_event_properties.site IS NULL OR site::text = top_event_properties.site)
          AND event_name IS NOT NULL AND jsonb_typeof(properties) = 'object'
        GROUP BY 1, 2
    ), counted AS (
        SELECT event_name, key, value, sum(events)::bigint AS events
        FROM alike, jsonb_each_text(properties) GROUP BY 1, 2, 3
    )
    SELECT event_name, key, value, events FROM (
        SELECT *, row_number() OVER (PARTITION BY event_name, key ORDER BY events DESC, value) AS place FROM counted
    ) AS ranked
    WHERE n IS NULL OR place <= n
    ORDER BY 1, 2, 4 DESC, 3
$$;
CREATE VIEW top_event_properties AS SELECT * FROM top_event_properties();
COMMENT ON FUNCTION top_event_properties IS 'The commonest values of each property of each event, over a range of time';
COMMENT ON VIEW top_event_properties IS 'The commonest values of each property of each event';
COMMENT ON COLUMN top_event_properties.event_name IS 'The name of the event';
COMMENT ON COLUMN top_event_properties.property IS 'A key of its properties';
COMMENT ON COLUMN top_event_properties.value IS 'The value, as text';
COMMENT ON COLUMN top_event_properties.events IS 'Events with that value';
