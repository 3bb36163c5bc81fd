CREATE OR REPLACE TABLE events (
    ts DateTime64(3, 'UTC'), app Int32, visitor Int64, visit Int64, kind LowCardinality(String),
    url LowCardinality(String), referrer LowCardinality(Nullable(String)), region LowCardinality(String),
    platform LowCardinality(String), wait_ms Nullable(Int32), price Nullable(Decimal(12, 2)), details JSON
) ENGINE MergeTree PARTITION BY toDate(ts) ORDER BY ts;
CREATE OR REPLACE TABLE pages (url String, shelf LowCardinality(String)) ENGINE MergeTree ORDER BY url;
CREATE OR REPLACE TABLE accounts (visitor Int64, tier LowCardinality(String)) ENGINE MergeTree ORDER BY visitor;
