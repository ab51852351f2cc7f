-- A storage's address and keys are in a private file named by its id, not here.
CREATE TABLE storages (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    is_default INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    UNIQUE (owner, name)
);

CREATE TABLE assets (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    tags TEXT NOT NULL DEFAULT '[]',
    type TEXT NOT NULL DEFAULT '',
    use TEXT NOT NULL DEFAULT '',
    size_limit INTEGER,
    access TEXT NOT NULL DEFAULT 'private',
    last_number INTEGER NOT NULL DEFAULT 0,  -- a deleted version's number is not used again
    created_at REAL NOT NULL,
    UNIQUE (owner, kind, name)
);

CREATE TABLE favorites (
    owner TEXT NOT NULL,
    asset_id TEXT NOT NULL REFERENCES assets (id) ON DELETE CASCADE,
    PRIMARY KEY (owner, asset_id)
);

CREATE TABLE versions (
    id TEXT PRIMARY KEY,
    asset_id TEXT NOT NULL REFERENCES assets (id),
    number INTEGER NOT NULL,
    source TEXT NOT NULL,
    storage_id TEXT REFERENCES storages (id),
    prefix TEXT NOT NULL DEFAULT '',
    in_place INTEGER NOT NULL DEFAULT 0,
    sealed INTEGER NOT NULL DEFAULT 0,
    size_bytes INTEGER NOT NULL DEFAULT 0,
    files INTEGER NOT NULL DEFAULT 0,
    details TEXT NOT NULL DEFAULT '{}',
    key TEXT,  -- makes adding a version repeatable
    created_at REAL NOT NULL,
    UNIQUE (asset_id, number),
    UNIQUE (asset_id, key)
);

-- Folders that belong to no version: one being written, or one whose version was deleted.
CREATE TABLE debris (
    storage_id TEXT NOT NULL REFERENCES storages (id) ON DELETE CASCADE,
    prefix TEXT NOT NULL,
    PRIMARY KEY (storage_id, prefix)
)
