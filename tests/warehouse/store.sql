-- One of each kind of object, and rows in the tables that a store starts with.
INSERT INTO hits (hit_time_gmt, post_pagename, user_agent, visit_referrer)
VALUES (1709287200, 'home', 'Firefox/120', 'https://www.example.org/a');
INSERT INTO metrics VALUES ('2024-03-01 10:00Z', 'cpu', '{"host": "a"}', 0.5);
CREATE SCHEMA shop;
GRANT USAGE ON SCHEMA shop TO customer;
ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO customer;
CREATE SEQUENCE shop.tickets START 5 INCREMENT 5;
CREATE TABLE shop.sites (id serial PRIMARY KEY, domain varchar(40) UNIQUE, keeper text);
CREATE TABLE shop.events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ts timestamptz(3) NOT NULL,
    site int CHECK (site > 0),
    ticket bigint DEFAULT nextval('shop.tickets'),
    client inet,
    took interval,
    tags text[],
    price numeric(8, 2),
    gross numeric GENERATED ALWAYS AS (price * 2) STORED
) PARTITION BY RANGE (ts) WITH (order_by = 'site, ts');
CREATE INDEX ON shop.events (site, ts DESC);
INSERT INTO shop.sites (domain, keeper) VALUES ('a.example', 'customer'), (E'b\texample', NULL);
INSERT INTO shop.events (ts, site, client, took, tags, price) VALUES
    ('2024-03-01 10:00:00.1234Z', 1, '10.0.0.1', '1 mon 3 s', '{"a b",NULL}', 1.5),
    ('2024-03-02 10:00Z', 2, NULL, NULL, NULL, 2);
SET search_path = shop;
CREATE FUNCTION site_count() RETURNS TABLE (n bigint) LANGUAGE sql AS 'SELECT count(*) FROM sites';
CREATE VIEW all_sites AS SELECT * FROM sites;
CREATE VIEW domains (name) WITH (security_invoker) AS SELECT domain FROM all_sites;
CREATE MATERIALIZED VIEW by_site AS SELECT site, sum(price) AS total FROM events GROUP BY 1;
ALTER TABLE events ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON events TO customer USING (site IN (SELECT id FROM sites WHERE keeper = current_user));
ALTER TABLE sites RENAME TO places;
ALTER TABLE places RENAME domain TO host;
ALTER TABLE places ADD note text;
COMMENT ON COLUMN places.host IS 'It''s the name';
RESET search_path;
CREATE TEMP TABLE scratch AS SELECT 1 AS n;
