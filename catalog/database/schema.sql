-- Instants are UNIX seconds. A NULL count or verdict means "not checked".
-- A change here needs a new SCHEMA_VERSION, and a step that upgrades older files.

CREATE TABLE bundle_metadata (
    bundle_name TEXT PRIMARY KEY NOT NULL,
    catalog TEXT,
    location TEXT UNIQUE,  -- The catalog, the same however it is spelled.
    name_is_automatic INTEGER NOT NULL DEFAULT 0,
    calendar TEXT,
    source_type TEXT NOT NULL,
    source_url TEXT,
    source_options TEXT,  -- JSON: how to read the source again.
    api_version TEXT,
    fetch_timestamp INTEGER,
    data_version TEXT,
    row_count INTEGER,
    start_date INTEGER,
    end_date INTEGER,
    missing_days_count INTEGER,
    missing_days_list TEXT,  -- JSON
    outlier_count INTEGER,
    ohlcv_violations INTEGER,
    validation_passed INTEGER,
    validation_timestamp INTEGER,
    file_checksum TEXT,
    file_size_bytes INTEGER,
    timezone TEXT NOT NULL DEFAULT 'UTC',
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
);
CREATE INDEX bundles_by_source ON bundle_metadata (source_type);
CREATE INDEX bundles_by_fetch ON bundle_metadata (fetch_timestamp);

CREATE TABLE bundle_symbols (
    bundle_name TEXT NOT NULL REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    symbol TEXT NOT NULL,
    asset_type TEXT,
    exchange TEXT,
    PRIMARY KEY (bundle_name, symbol)
) WITHOUT ROWID;
CREATE INDEX symbols_by_name ON bundle_symbols (symbol);

CREATE TABLE bundle_cache (
    cache_key TEXT PRIMARY KEY NOT NULL,
    bundle_name TEXT REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    bundle_path TEXT NOT NULL,
    symbols TEXT NOT NULL,  -- JSON
    start INTEGER,
    "end" INTEGER,
    frequency TEXT,
    fetch_timestamp INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    row_count INTEGER,
    last_accessed REAL NOT NULL
);
CREATE INDEX cache_by_access ON bundle_cache (last_accessed);
CREATE INDEX cache_by_bundle ON bundle_cache (bundle_name);

CREATE TABLE cache_statistics (
    stat_date INTEGER PRIMARY KEY,
    hit_count INTEGER NOT NULL,
    miss_count INTEGER NOT NULL,
    total_size_mb REAL NOT NULL,
    avg_fetch_latency_ms REAL NOT NULL
);

CREATE TABLE bundle_runs (
    bundle_name TEXT NOT NULL REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    run_id TEXT NOT NULL,
    job TEXT NOT NULL,
    finished_at REAL NOT NULL,
    outcome TEXT,
    source_type TEXT,
    source_url TEXT,
    api_version TEXT,
    data_version TEXT,
    versions TEXT,  -- JSON
    PRIMARY KEY (bundle_name, run_id)
) WITHOUT ROWID;

-- The journal's commits that bundle_files reflects.
CREATE TABLE bundle_commits (
    bundle_name TEXT NOT NULL REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    commit_id TEXT NOT NULL,
    PRIMARY KEY (bundle_name, commit_id)
) WITHOUT ROWID;

CREATE TABLE bundle_files (
    bundle_name TEXT NOT NULL,
    run_id TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('source', 'catalog')),
    path TEXT NOT NULL,
    size_bytes INTEGER NOT NULL,
    checksum TEXT NOT NULL,
    retired_by TEXT,
    altered INTEGER NOT NULL DEFAULT 0,  -- When last hashed, it no longer had this checksum.
    FOREIGN KEY (bundle_name, run_id) REFERENCES bundle_runs ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE INDEX files_by_run ON bundle_files (bundle_name, run_id);
CREATE UNIQUE INDEX current_files ON bundle_files (bundle_name, path)
    WHERE role = 'catalog' AND retired_by IS NULL;

-- Written by 0.1 alone. Validation empties it, since a catalog keeps what was found in its files.
CREATE TABLE bundle_stretches (
    bundle_name TEXT NOT NULL REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    first_path TEXT NOT NULL,
    findings TEXT NOT NULL,  -- JSON
    PRIMARY KEY (bundle_name, first_path)
);

CREATE TABLE bundle_quality (
    bundle_name TEXT NOT NULL REFERENCES bundle_metadata ON UPDATE CASCADE ON DELETE CASCADE,
    data_type TEXT NOT NULL,
    identifier TEXT NOT NULL,
    metrics TEXT NOT NULL,  -- JSON
    PRIMARY KEY (bundle_name, data_type, identifier)
);
