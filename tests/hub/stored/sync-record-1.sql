BEGIN TRANSACTION;
CREATE TABLE files (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "files" VALUES('a.txt','[[33188, 3, 10, 11, 12], "etag", 1.5]');
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "notes" VALUES('conflict:b.conflict.txt','"b.txt"');
INSERT INTO "notes" VALUES('writer','"983d6f001ee569164bb0f68dcd11ed4a"');
COMMIT;
PRAGMA user_version = 1;
