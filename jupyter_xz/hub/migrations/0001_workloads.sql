-- Machines and tasks. Requests write `spec`, `wish` and `serial`; the loop alone writes the rest.
CREATE TABLE workloads (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at REAL NOT NULL,
    spec TEXT NOT NULL,
    wish TEXT NOT NULL,
    serial INTEGER NOT NULL,
    status TEXT NOT NULL,
    active INTEGER NOT NULL,
    due_at REAL, -- when the loop must next look at it, if ever
    UNIQUE (kind, owner, name)
);
CREATE INDEX workloads_due ON workloads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX workloads_active ON workloads (active, created_at);

CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE flavors (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
CREATE TABLE queues (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
INSERT INTO queues VALUES ('local', '{"name": "local"}')
