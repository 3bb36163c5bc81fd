"""What bench/speed.py measures on: generated data, its queries, and DuckDB and ClickHouse."""
