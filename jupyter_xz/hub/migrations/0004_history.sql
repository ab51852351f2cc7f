ALTER TABLE workloads ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;

-- A page of tasks is read from one of these, however many there are.
DROP INDEX workloads_active;
CREATE INDEX workloads_active ON workloads (kind, active, created_at);
CREATE INDEX workloads_archived ON workloads (kind, archived, created_at);
CREATE INDEX workloads_created ON workloads (kind, created_at)
