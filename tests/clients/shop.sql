-- What every client finds.
CREATE SCHEMA shop;

CREATE TABLE shop.orders (
    id bigint,
    ts timestamptz,
    item varchar(20) NOT NULL DEFAULT 'tea',
    price numeric(8, 2),
    tags jsonb,
    PRIMARY KEY (id, ts)
) PARTITION BY RANGE (ts);

COMMENT ON TABLE shop.orders IS 'One row an order';
COMMENT ON COLUMN shop.orders.price IS 'With tax';

INSERT INTO shop.orders VALUES
    (1, '2024-03-09 23:30:00+00', 'tea', 10.50, '{"gift": true}'),
    (2, '2024-03-10 02:15:00.25+00', 'café', 0.10, NULL),
    (3, '2024-03-10 12:00:00+00', 'tea', NULL, '{}');

CREATE VIEW shop.sales AS SELECT item, sum(price) AS total FROM shop.orders GROUP BY item;

CREATE FUNCTION shop.since(start timestamptz) RETURNS TABLE (id bigint) LANGUAGE sql AS $$
    SELECT id FROM shop.orders WHERE ts >= start
$$;

CREATE ROLE reader LOGIN PASSWORD 'reader';
GRANT USAGE ON SCHEMA shop TO reader;
GRANT SELECT ON shop.sales TO reader;
