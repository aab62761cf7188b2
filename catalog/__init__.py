"""Domain logic for NautilusTrader Parquet catalogs. Never imports Prefect."""
