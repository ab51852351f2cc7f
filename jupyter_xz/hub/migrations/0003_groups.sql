CREATE TABLE groups (name TEXT PRIMARY KEY, spec TEXT NOT NULL);

-- What the nodes of a cluster were blamed for. One that has a lasting fault gets no new work.
CREATE TABLE faults (
    node_id TEXT PRIMARY KEY,  -- of the task's node that met it
    group_name TEXT NOT NULL REFERENCES groups (name) ON DELETE CASCADE,
    host TEXT NOT NULL,
    at REAL NOT NULL,
    reason TEXT NOT NULL,
    lasting INTEGER NOT NULL
)
