ALTER TABLE workloads ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
ALTER TABLE workloads ADD COLUMN folded TEXT NOT NULL DEFAULT ''; -- the name, with no letter case
UPDATE workloads SET folded = fold(name);

-- A page of tasks is found in one of these, so that only its own records are read.
DROP INDEX workloads_active;
CREATE INDEX workloads_active ON workloads (kind, active, created_at, folded);
CREATE INDEX workloads_archived ON workloads (kind, archived, created_at, folded);
CREATE INDEX workloads_created ON workloads (kind, created_at, folded);
CREATE INDEX workloads_state ON workloads (kind, json_extract(status, '$.state'), created_at, folded);
CREATE INDEX workloads_queue ON workloads (kind, json_extract(spec, '$.queue'), created_at, folded)
