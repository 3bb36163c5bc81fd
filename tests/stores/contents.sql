CREATE ROLE analysts;
CREATE ROLE ada LOGIN PASSWORD 'fixture';
GRANT analysts TO ada;
ALTER ROLE ada SET timezone = 'Asia/Tokyo';
CREATE SCHEMA shop;
GRANT USAGE ON SCHEMA shop TO analysts;

CREATE TABLE shop.orders (
    ts timestamptz,
    id bigint,
    item text NOT NULL DEFAULT 'unknown',
    price numeric(10, 2) CHECK (price >= 0),
    quantity integer,
    total numeric(12, 2) GENERATED ALWAYS AS (price * quantity) STORED,
    scrap text,
    PRIMARY KEY (id, ts)
) PARTITION BY RANGE (ts) WITH (order_by = 'id, ts', on_conflict = 'replace', retention = '500 years');
COMMENT ON TABLE shop.orders IS 'What was sold';

CREATE TABLE kinds (
    id integer PRIMARY KEY, flag boolean, small smallint, single real, double float8, code varchar(3),
    raw bytea, day date, clock time, local timestamp, doc jsonb, words text[]
);
INSERT INTO kinds VALUES
    (1, true, -7, 1.5, 0.1, 'äbc', '\x00ff', '1999-12-31', '23:59:59.5', '2026-03-01 10:00', '{"b": [1], "a": null}', '{x,NULL}'),
    (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO hits (ts, post_visid_high, post_pagename, visit_referrer) VALUES
    ('2026-03-01 10:00Z', '1', 'home', 'https://news.bbc.co.uk/'), ('2026-03-01 10:01Z', '1', 'cart', NULL);
INSERT INTO metrics VALUES ('2026-03-01 10:00Z', 'cpu', '{"host": "a"}', 0.5);

BEGIN;
SET LOCAL skein.batch_id = 'in the checkpoint';
INSERT INTO shop.orders (ts, id, item, price, quantity, scrap) VALUES
    ('2026-03-01 10:00Z', 1, 'wool', 4.50, 2, 'x'), ('2026-03-02 10:00Z', 2, 'silk', 20, 1, 'y');
COMMIT;
INSERT INTO shop.orders (ts, id, item, price, quantity) VALUES ('2026-03-01 11:00Z', 3, 'flax', 1, 1);
VACUUM;

ALTER TABLE shop.orders DROP COLUMN scrap;
ALTER TABLE shop.orders ADD COLUMN note text;
ALTER TABLE shop.orders RENAME COLUMN item TO product;
CREATE FUNCTION shop.dearer_than(floor numeric) RETURNS TABLE (id bigint) LANGUAGE sql
    AS 'SELECT id FROM shop.orders WHERE price > floor';
CREATE VIEW shop.products AS SELECT DISTINCT product FROM shop.orders;
CREATE MATERIALIZED VIEW shop.daily AS SELECT ts::date AS day, sum(total) AS total FROM shop.orders GROUP BY 1;
GRANT SELECT ON shop.products, shop.daily TO analysts;
INSERT INTO metrics VALUES ('2026-03-01 10:01Z', 'cpu', '{"host": "b"}', 0.25);
VACUUM;

-- The rest is only in the records after the checkpoint.
BEGIN;
SET LOCAL skein.batch_id = 'in the log';
INSERT INTO shop.orders (ts, id, price, quantity, note) VALUES ('2026-03-03 10:00Z', 4, 3, 3, 'late');
COMMIT;
UPDATE shop.orders SET quantity = 5 WHERE id = 3;
REVOKE SELECT ON shop.daily FROM analysts;
CREATE TABLE passing (n int);
BEGIN;
SET LOCAL skein.batch_id = 'forgotten';
INSERT INTO passing VALUES (1);
COMMIT;
TRUNCATE passing;
DROP TABLE passing;
