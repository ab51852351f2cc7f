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
INSERT INTO "assets" VALUES('d43ef96e356603bf','ada','image','python-3.10','The official Python 3.10 image','["python", "3.10"]','','',NULL,'private',1,1.79823659760317015651e+09);
INSERT INTO "assets" VALUES('353019251451eb18','ada','image','python-3.11','The official Python 3.11 image','["python", "3.11"]','','',NULL,'private',1,1.7982365976079230309e+09);
INSERT INTO "assets" VALUES('24040fe13fa81b52','ada','image','python-3.12','The official Python 3.12 image','["python", "3.12"]','','',NULL,'private',1,1.79823659761000227922e+09);
INSERT INTO "assets" VALUES('ec9be479f578f18b','ada','image','python-3.13','The official Python 3.13 image','["python", "3.13"]','','',NULL,'private',1,1.79823659761197662352e+09);
INSERT INTO "assets" VALUES('b943f3f830e57447','ada','image','pytorch-2.6','The official PyTorch 2.6 image','["pytorch", "2.6"]','','',NULL,'private',1,1.79823659761460375784e+09);
INSERT INTO "assets" VALUES('87815f6aa8b50e1a','ada','image','pytorch-2.7','The official PyTorch 2.7 image','["pytorch", "2.7"]','','',NULL,'private',1,1.79823659761586666103e+09);
INSERT INTO "assets" VALUES('ba5ef34756c2d579','ada','image','pytorch-2.8','The official PyTorch 2.8 image','["pytorch", "2.8"]','','',NULL,'private',1,1.79823659762497711179e+09);
INSERT INTO "assets" VALUES('ec94fdbeaa0a78e2','ada','image','tensorflow-2.18','The official TensorFlow 2.18 image','["tensorflow", "2.18"]','','',NULL,'private',1,1.79823659762684512136e+09);
INSERT INTO "assets" VALUES('67b7b045ba07e89c','ada','image','tensorflow-2.19','The official TensorFlow 2.19 image','["tensorflow", "2.19"]','','',NULL,'private',1,1.79823659763022804256e+09);
INSERT INTO "assets" VALUES('1904e39281ccfddc','ada','dataset','rows','','[]','basic','',NULL,'private',1,1.79823659986366200446e+09);
INSERT INTO "assets" VALUES('6797b851c753b0b5','ada','image','tool','','[]','','',NULL,'private',1,1798236600.7489);
INSERT INTO "assets" VALUES('6150cbbce0a621bd','ada','model','weights','','[]','','',NULL,'private',1,1.79823660644411945346e+09);
CREATE TABLE debris (
    storage_id TEXT NOT NULL REFERENCES storages (id) ON DELETE CASCADE,
    prefix TEXT NOT NULL,
    PRIMARY KEY (storage_id, prefix)
);
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('owner','ada');
INSERT INTO "facts" VALUES('preset image python-3.10','offered');
INSERT INTO "facts" VALUES('preset image python-3.11','offered');
INSERT INTO "facts" VALUES('preset image python-3.12','offered');
INSERT INTO "facts" VALUES('preset image python-3.13','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.6','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.7','offered');
INSERT INTO "facts" VALUES('preset image pytorch-2.8','offered');
INSERT INTO "facts" VALUES('preset image tensorflow-2.18','offered');
INSERT INTO "facts" VALUES('preset image tensorflow-2.19','offered');
CREATE TABLE favorites (
    owner TEXT NOT NULL,
    asset_id TEXT NOT NULL REFERENCES assets (id) ON DELETE CASCADE,
    PRIMARY KEY (owner, asset_id)
);
CREATE TABLE flavors (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
INSERT INTO "flavors" VALUES('small','{"cpu": 1.0, "memory": null, "accelerators": {}, "name": "small"}');
CREATE TABLE queues (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
INSERT INTO "queues" VALUES('local','{"name": "local"}');
INSERT INTO "queues" VALUES('team','{"name": "team", "group": "local", "flavor": "small", "limit": 2}');
CREATE TABLE storages (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    is_default INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    UNIQUE (owner, name)
);
INSERT INTO "storages" VALUES('embedded','ada','embedded',1,1.79823659759709167478e+09);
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
INSERT INTO "versions" VALUES('023a7fcc47ee8eb5','d43ef96e356603bf',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.10"}',NULL,1.79823659760407853131e+09);
INSERT INTO "versions" VALUES('9af32a9b546155bf','353019251451eb18',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.11"}',NULL,1.7982365976081445217e+09);
INSERT INTO "versions" VALUES('012e37a2bdd7d198','24040fe13fa81b52',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.12"}',NULL,1.79823659761023283004e+09);
INSERT INTO "versions" VALUES('f2b0a017e78fafc0','ec9be479f578f18b',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/library/python:3.13"}',NULL,1.79823659761230659481e+09);
INSERT INTO "versions" VALUES('3f8a0239f314278f','b943f3f830e57447',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime"}',NULL,1.7982365976147322655e+09);
INSERT INTO "versions" VALUES('4cc2bf3c2f4581b7','87815f6aa8b50e1a',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"}',NULL,1.79823659761597847935e+09);
INSERT INTO "versions" VALUES('49fc12c62812175e','ba5ef34756c2d579',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"}',NULL,1.79823659762512683872e+09);
INSERT INTO "versions" VALUES('0fd5661243bb609f','ec94fdbeaa0a78e2',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/tensorflow/tensorflow:2.18.0-gpu"}',NULL,1.79823659762702488902e+09);
INSERT INTO "versions" VALUES('fb8cc509489a533a','67b7b045ba07e89c',1,'Preset',NULL,'',0,1,0,0,'{"format": 1, "reference": "docker.io/tensorflow/tensorflow:2.19.0-gpu"}',NULL,1.79823659763037538533e+09);
INSERT INTO "versions" VALUES('9bbd38c1fd78ae5c','1904e39281ccfddc',1,'Upload','embedded','xz/dataset/9bbd38c1fd78ae5c',0,0,4,1,'{}',NULL,1798236599.86378);
INSERT INTO "versions" VALUES('d827a75698671c08','6797b851c753b0b5',1,'Upload',NULL,'',0,1,0,0,'{"format": 1, "reference": "registry.example.com/team/tool:v1"}',NULL,1798236600.74906);
INSERT INTO "versions" VALUES('867496275d84c1c7','6150cbbce0a621bd',1,'Task','embedded','xz/model/867496275d84c1c7',0,0,3,1,'{}','22f7770ee5215d1b-0',1.79823660644423294072e+09);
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
INSERT INTO "workloads" VALUES('972bab70b89973ad','machine','ada','dev',1.7982366019521415233e+09,'{"queue": "local", "flavor": null, "image": "host", "env": {"A": "1"}, "secrets": ["KEY"], "datasets": ["rows:v1"], "models": [], "code": [], "storages": [], "access": "private", "name": "dev", "ide": "jupyterlab", "cache_size": "50GiB", "cache_keep": "5d", "idle_stop": null}','stop',0,'{"state": "stopped", "reason": "", "served": 0, "asked_at": 1798236601.9521415, "admitted_at": null, "finished_at": null, "ending": null, "nodes": [], "nodes_made": 0, "sync": {"pending": 0, "conflicts": [], "errors": [], "stale": false, "pending_files": [], "held": [], "unsynced": []}, "notices": [], "image": null, "cache_bytes": 0, "cache_stopped_at": null, "gang": {"serial": 0, "action": "wait", "attempt": -1, "ranks": [], "master_addr": "", "master_port": 0, "strikes": 0, "reason": "", "ending": null, "outcome": null, "deadline": null, "history": []}, "losses": 0, "last_nodes": [], "model": null}',0,NULL);
INSERT INTO "workloads" VALUES('22f7770ee5215d1b','task','ada','done',1.79823660348608970645e+09,'{"queue": "local", "flavor": null, "image": "host", "env": {}, "secrets": [], "datasets": [], "models": [], "code": [], "storages": [], "access": "private", "program": {"kind": "shell", "target": "echo hello; echo 42 > $XZ_OUTPUT_DIR/answer", "args": []}, "name": "done", "nodes": "1", "nproc": null, "machine": null, "resources": null, "workdir": ".", "output": "weights", "log_dir": null, "resume": null, "max_restarts": 3, "grace": "30s", "hang_timeout": null, "health_check": null, "time_limit": null}','run',0,'{"state": "succeeded", "reason": "", "served": 0, "asked_at": 1798236603.4860897, "admitted_at": 1798236603.5178125, "finished_at": 1798236606.4457374, "ending": "succeeded", "nodes": [], "nodes_made": 1, "sync": {"pending": 0, "conflicts": [], "errors": [], "stale": false, "pending_files": [], "held": [], "unsynced": []}, "notices": [], "image": null, "cache_bytes": 0, "cache_stopped_at": null, "gang": {"serial": 2, "action": "end", "attempt": 0, "ranks": ["6821315f3f571a40"], "master_addr": "127.82.34.1", "master_port": 37865, "strikes": 0, "reason": "", "ending": "succeeded", "outcome": null, "deadline": null, "history": [{"attempt": 0, "started_at": 1798236605.7625563, "ended_at": 1798236606.094327, "advanced": false, "numbered": true, "first_step": null, "first_step_at": 1798236606.0166218, "step": null, "step_at": null, "total": null, "checkpoint_seconds": 0.0}]}, "losses": 0, "last_nodes": [{"id": "6821315f3f571a40", "number": 0, "slot": 0, "token": "expired", "gpus": null, "runtime": "process", "sockets": "", "ip": "127.82.34.1", "port": 42155, "launched": true, "last": {"format": 1, "phase": "ended", "reason": "", "warnings": [], "sync": {"pending": 0, "conflicts": [], "errors": [], "stale": false, "pending_files": [], "held": [], "unsynced": []}, "cache_bytes": null, "pid": 14622, "gang": {"serial": 2, "action": "end", "attempt": 0, "ranks": ["6821315f3f571a40"], "master_addr": "127.82.34.1", "master_port": 37865, "strikes": 0, "reason": "", "ending": "succeeded", "outcome": null, "deadline": null, "history": [{"attempt": 0, "started_at": 1798236605.7625563, "ended_at": 1798236606.094327, "advanced": false, "numbered": true, "first_step": null, "first_step_at": 1798236606.0166218, "step": null, "step_at": null, "total": null, "checkpoint_seconds": 0.0}]}, "members": ["6821315f3f571a40"]}}], "model": "weights:v1"}',0,NULL);
CREATE INDEX workloads_due ON workloads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX workloads_active ON workloads (active, created_at);
COMMIT;
PRAGMA user_version = 2;
