CREATE OR REPLACE TABLE sales (
    ts DateTime64(3, 'UTC'), order_id Int64, customer String, product_id Int32, store_id Int32,
    channel LowCardinality(String), status LowCardinality(String), quantity Int32, price Decimal(10, 2),
    delivery_hours Float64, extra JSON
) ENGINE MergeTree PARTITION BY toYYYYMM(ts) ORDER BY ts;
CREATE OR REPLACE TABLE products (product_id Int32, category LowCardinality(String), cost Decimal(10, 2))
ENGINE MergeTree ORDER BY product_id;
CREATE OR REPLACE TABLE stores (store_id Int32, region LowCardinality(String)) ENGINE MergeTree ORDER BY store_id;
