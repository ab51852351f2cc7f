BEGIN TRANSACTION;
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
INSERT INTO "assets" VALUES('98b43b1367b9b230','admin','image','python-3.10','The official Python 3.10 image','["python", "3.10"]','','',NULL,'read',1,1.79851748889610886569e+09);
INSERT INTO "assets" VALUES('66689014584b3ef5','admin','image','python-3.11','The official Python 3.11 image','["python", "3.11"]','','',NULL,'read',1,1.7985174889080369473e+09);
INSERT INTO "assets" VALUES('3af53e091a4aadba','admin','image','python-3.12','The official Python 3.12 image','["python", "3.12"]','','',NULL,'read',1,1.79851748891359210016e+09);
INSERT INTO "assets" VALUES('399fd710164c62ca','admin','image','python-3.13','The official Python 3.13 image','["python", "3.13"]','','',NULL,'read',1,1.79851748893201899529e+09);
INSERT INTO "assets" VALUES('fb0c16b3d6feb414','admin','image','pytorch-2.6','The official PyTorch 2.6 image','["pytorch", "2.6"]','','',NULL,'read',1,1.79851748894001102442e+09);
INSERT INTO "assets" VALUES('732c8f6b7ebdb220','admin','image','pytorch-2.7','The official PyTorch 2.7 image','["pytorch", "2.7"]','','',NULL,'read',1,1.79851748894538092608e+09);
INSERT INTO "assets" VALUES('c64c84fdd496f321','admin','image','pytorch-2.8','The official PyTorch 2.8 image','["pytorch", "2.8"]','','',NULL,'read',1,1.79851748895797681811e+09);
INSERT INTO "assets" VALUES('d7c58744213362d7','admin','image','tensorflow-2.18','The official TensorFlow 2.18 image','["tensorflow", "2.18"]','','',NULL,'read',1,1.79851748896312546729e+09);
INSERT INTO "assets" VALUES('21d103e418b30311','admin','image','tensorflow-2.19','The official TensorFlow 2.19 image','["tensorflow", "2.19"]','','',NULL,'read',1,1.79851748897153353688e+09);
INSERT INTO "assets" VALUES('7bed7d34c44b747d','admin','dataset','rows','','[]','basic','',NULL,'private',1,1.79851749159278774268e+09);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    user TEXT NOT NULL,
    through TEXT,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    detail TEXT NOT NULL
);
INSERT INTO "audit" VALUES(1,1.79851748973291516303e+09,'admin',NULL,'add_user','user ann','{"admin": false, "urgent": false, "teams": ["vision"]}');
INSERT INTO "audit" VALUES(2,1.79851749160895085333e+09,'admin',NULL,'upload_asset','dataset admin/rows','');
INSERT INTO "audit" VALUES(3,1.79851749402132344247e+09,'admin',NULL,'share_asset','dataset admin/rows','{"access": "private", "teams": {"vision": "write"}}');
INSERT INTO "audit" VALUES(4,1.79851749639347743988e+09,'admin',NULL,'add_storage','storage admin/disk','');
INSERT INTO "audit" VALUES(5,1.79851749868006086348e+09,'admin',NULL,'download_backup','backup','');
CREATE TABLE debris (
    storage_id TEXT NOT NULL REFERENCES storages (id) ON DELETE CASCADE,
    prefix TEXT NOT NULL,
    PRIMARY KEY (storage_id, prefix)
);
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('owner','admin');
INSERT INTO "facts" VALUES('preset image python-3.10','offered');
INSERT INTO "facts" VALUES('preset image python-3.11','offered');
INSERT INTO "facts" VALUES('preset image python-3.12','offered');
INSERT INTO "facts" VALUES('preset image python-3.13','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.6','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.7','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.8','offered');
INSERT INTO "facts" VALUES('preset image tensorflow-2.18','offered');
INSERT INTO "facts" VALUES('preset image tensorflow-2.19','offered');
CREATE TABLE faults (
    node_id TEXT PRIMARY KEY,  -- of the task's node that met it
    group_name TEXT NOT NULL REFERENCES groups (name) ON DELETE CASCADE,
    host TEXT NOT NULL,
    at REAL NOT NULL,
    reason TEXT NOT NULL,
    lasting INTEGER NOT NULL
);
CREATE TABLE favorites (
    owner TEXT NOT NULL,
    asset_id TEXT NOT NULL REFERENCES assets (id) ON DELETE CASCADE,
    PRIMARY KEY (owner, asset_id)
);
CREATE TABLE flavors (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
CREATE TABLE groups (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
CREATE TABLE queues (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
INSERT INTO "queues" VALUES('local','{"name": "local"}');
CREATE TABLE shares (
    object_id TEXT NOT NULL,
    grantee TEXT NOT NULL,  -- "user NAME" or "team NAME"
    level TEXT NOT NULL,
    PRIMARY KEY (object_id, grantee)
);
INSERT INTO "shares" VALUES('7bed7d34c44b747d','team vision','write');
CREATE TABLE storages (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    is_default INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL, access TEXT NOT NULL DEFAULT 'private',
    UNIQUE (owner, name)
);
INSERT INTO "storages" VALUES('embedded','admin','embedded',1,1.79851748887906742096e+09,'private');
INSERT INTO "storages" VALUES('a39ed2a060984065','admin','disk',0,1.79851749639096617698e+09,'private');
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL REFERENCES users (name) ON DELETE CASCADE,
    hash TEXT NOT NULL UNIQUE,
    note TEXT NOT NULL,
    created_at REAL NOT NULL
);
INSERT INTO "tokens" VALUES('6604059aebf1','ann','0f35d0ae14518b96bd6d3fec3ca15801fd58c9e048b1ccdea11a71378f2acdc9','first',1.7985174897211735249e+09);
CREATE TABLE users (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
INSERT INTO "users" VALUES('admin','{"admin": true}');
INSERT INTO "users" VALUES('ann','{"admin": false, "urgent": false, "teams": ["vision"]}');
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
INSERT INTO "versions" VALUES('a2b52a243b0b961f','98b43b1367b9b230',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.10"}',NULL,1.79851748889627671246e+09);
INSERT INTO "versions" VALUES('3fc2de3373380697','66689014584b3ef5',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.11"}',NULL,1.79851748890815114978e+09);
INSERT INTO "versions" VALUES('db1174d86616eb0a','3af53e091a4aadba',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.12"}',NULL,1.79851748891369891169e+09);
INSERT INTO "versions" VALUES('3d5a86fd896f2d46','399fd710164c62ca',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.13"}',NULL,1798517488.93213);
INSERT INTO "versions" VALUES('7a6aa06c13951e7f','fb0c16b3d6feb414',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime"}',NULL,1.79851748894010853765e+09);
INSERT INTO "versions" VALUES('d1dfb6bcc06ec860','732c8f6b7ebdb220',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"}',NULL,1.79851748894547653202e+09);
INSERT INTO "versions" VALUES('d63061dfcea5c9dd','c64c84fdd496f321',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"}',NULL,1.79851748895807981489e+09);
INSERT INTO "versions" VALUES('6cd74f4cd31bc8ed','d7c58744213362d7',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/tensorflow/tensorflow:2.18.0-gpu"}',NULL,1.79851748896321654317e+09);
INSERT INTO "versions" VALUES('83da599e783363e8','21d103e418b30311',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/tensorflow/tensorflow:2.19.0-gpu"}',NULL,1.79851748897162556648e+09);
INSERT INTO "versions" VALUES('b9f4a7b82535fd3d','7bed7d34c44b747d',1,'Upload','embedded','xz/dataset/b9f4a7b82535fd3d',0,0,4,1,'{}',NULL,1.79851749159286737438e+09);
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
    due_at REAL, archived INTEGER NOT NULL DEFAULT 0, folded TEXT NOT NULL DEFAULT '', -- when the loop must next look at it, if ever
    UNIQUE (kind, owner, name)
);
CREATE INDEX workloads_due ON workloads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX workloads_active ON workloads (kind, active, created_at, folded);
CREATE INDEX workloads_archived ON workloads (kind, archived, created_at, folded);
CREATE INDEX workloads_created ON workloads (kind, created_at, folded);
CREATE INDEX workloads_state ON workloads (kind, json_extract(status, '$.state'), created_at, folded);
CREATE INDEX workloads_queue ON workloads (kind, json_extract(spec, '$.queue'), created_at, folded)
;
CREATE INDEX shares_grantee ON shares (grantee);
CREATE TRIGGER workloads_unshare AFTER DELETE ON workloads
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;
CREATE TRIGGER assets_unshare AFTER DELETE ON assets
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;
CREATE TRIGGER storages_unshare AFTER DELETE ON storages
    BEGIN DELETE FROM shares WHERE object_id = old.id; END;
COMMIT;
PRAGMA user_version = 5;
