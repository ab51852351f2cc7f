CREATE TABLE users (name TEXT PRIMARY KEY, spec TEXT NOT NULL);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL REFERENCES users (name) ON DELETE CASCADE,
    hash TEXT NOT NULL UNIQUE,
    note TEXT NOT NULL,
    created_at REAL NOT NULL
);

-- What named users and teams may do with a machine, task, asset or storage.
CREATE TABLE shares (
    object_id TEXT NOT NULL,
    grantee TEXT NOT NULL,  -- "user NAME" or "team NAME"
    level TEXT NOT NULL,
    PRIMARY KEY (object_id, grantee)
);
CREATE INDEX shares_grantee ON shares (grantee);
CREATE TRIGGER workloads_unshare AFTER DELETE ON workloads
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;
CREATE TRIGGER assets_unshare AFTER DELETE ON assets
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;
CREATE TRIGGER storages_unshare AFTER DELETE ON storages
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;

ALTER TABLE storages ADD COLUMN access TEXT NOT NULL DEFAULT 'private';
UPDATE assets SET access = 'read'
    WHERE access = 'private' AND id IN (SELECT asset_id FROM versions WHERE source = 'Preset');

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    user TEXT NOT NULL,
    through TEXT,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    detail TEXT NOT NULL
)
