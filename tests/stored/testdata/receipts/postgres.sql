CREATE SCHEMA history;
CREATE SCHEMA replica;
CREATE SCHEMA soft;
CREATE SCHEMA versions;
CREATE TABLE history._cdc_readers (
    checkpoint text NOT NULL,
    tenure bigint NOT NULL
);
CREATE TABLE history._cdc_receipts (
    table_name text NOT NULL,
    source_schema text NOT NULL,
    source_table text NOT NULL,
    outputs text[] NOT NULL,
    checkpoint text,
    checkpoint_key text NOT NULL,
    source_server text NOT NULL,
    source_database text NOT NULL,
    replaced text[],
    serial bigint NOT NULL,
    "position" text NOT NULL,
    passed boolean NOT NULL,
    through text NOT NULL,
    replay integer NOT NULL,
    pass text NOT NULL,
    columns jsonb NOT NULL,
    has_rows boolean NOT NULL,
    table_oid oid NOT NULL,
    written_by bigint NOT NULL
);
CREATE TABLE history.heap (
    id integer,
    xmin_ bpchar,
    _cdc_position text NOT NULL COLLATE pg_catalog."C",
    _cdc_op text,
    _cdc_commit_time timestamp(3) with time zone,
    _cdc_before jsonb,
    _cdc_pass text COLLATE pg_catalog."C"
);
COMMENT ON COLUMN history.heap._cdc_position IS '{"database":"shop","schema":"history","table":"Heap","mode":"history","created":true,"key":[],"keyless":true}';
CREATE TABLE history.keyed_rows (
    id integer NOT NULL,
    xmin_ bpchar,
    _cdc_position text NOT NULL COLLATE pg_catalog."C",
    _cdc_op text,
    _cdc_commit_time timestamp(3) with time zone,
    _cdc_before jsonb,
    _cdc_pass text COLLATE pg_catalog."C"
);
COMMENT ON COLUMN history.keyed_rows._cdc_position IS '{"database":"shop","schema":"history","table":"KeyedRows","mode":"history","created":true,"key":["ID"]}';
CREATE TABLE replica._cdc_readers (
    checkpoint text NOT NULL,
    tenure bigint NOT NULL
);
CREATE TABLE replica._cdc_receipts (
    table_name text NOT NULL,
    source_schema text NOT NULL,
    source_table text NOT NULL,
    outputs text[] NOT NULL,
    checkpoint text,
    checkpoint_key text NOT NULL,
    source_server text NOT NULL,
    source_database text NOT NULL,
    replaced text[],
    serial bigint NOT NULL,
    "position" text NOT NULL,
    passed boolean NOT NULL,
    through text NOT NULL,
    replay integer NOT NULL,
    pass text NOT NULL,
    columns jsonb NOT NULL,
    has_rows boolean NOT NULL,
    table_oid oid NOT NULL,
    written_by bigint NOT NULL
);
CREATE TABLE replica._cdc_rejected (
    table_name text NOT NULL,
    "position" text NOT NULL COLLATE pg_catalog."C",
    op text NOT NULL,
    reason text NOT NULL,
    message json NOT NULL,
    rejected_at timestamp with time zone DEFAULT now() NOT NULL,
    digest bytea NOT NULL
);
CREATE TABLE replica.heap (
    id integer,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C"
);
COMMENT ON COLUMN replica.heap._cdc_position IS '{"database":"shop","schema":"replica","table":"Heap","mode":"replica","created":true,"key":[],"keyless":true}';
CREATE TABLE replica.keyed_rows (
    id integer NOT NULL,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C",
    CONSTRAINT keyed_rows_xmin__check CHECK ((xmin_ <> 'no'::bpchar))
);
COMMENT ON COLUMN replica.keyed_rows._cdc_position IS '{"database":"shop","schema":"replica","table":"KeyedRows","mode":"replica","created":true,"key":["ID"]}';
CREATE TABLE soft._cdc_readers (
    checkpoint text NOT NULL,
    tenure bigint NOT NULL
);
CREATE TABLE soft._cdc_receipts (
    table_name text NOT NULL,
    source_schema text NOT NULL,
    source_table text NOT NULL,
    outputs text[] NOT NULL,
    checkpoint text,
    checkpoint_key text NOT NULL,
    source_server text NOT NULL,
    source_database text NOT NULL,
    replaced text[],
    serial bigint NOT NULL,
    "position" text NOT NULL,
    passed boolean NOT NULL,
    through text NOT NULL,
    replay integer NOT NULL,
    pass text NOT NULL,
    columns jsonb NOT NULL,
    has_rows boolean NOT NULL,
    table_oid oid NOT NULL,
    written_by bigint NOT NULL
);
CREATE TABLE soft.heap (
    id integer,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C",
    _cdc_deleted_at timestamp with time zone
);
COMMENT ON COLUMN soft.heap._cdc_position IS '{"database":"shop","schema":"soft","table":"Heap","mode":"replica","created":true,"key":[],"keyless":true}';
CREATE TABLE soft.keyed_rows (
    id integer NOT NULL,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C",
    _cdc_deleted_at timestamp with time zone
);
COMMENT ON COLUMN soft.keyed_rows._cdc_position IS '{"database":"shop","schema":"soft","table":"KeyedRows","mode":"replica","created":true,"key":["ID"]}';
CREATE TABLE versions._cdc_readers (
    checkpoint text NOT NULL,
    tenure bigint NOT NULL
);
CREATE TABLE versions._cdc_receipts (
    table_name text NOT NULL,
    source_schema text NOT NULL,
    source_table text NOT NULL,
    outputs text[] NOT NULL,
    checkpoint text,
    checkpoint_key text NOT NULL,
    source_server text NOT NULL,
    source_database text NOT NULL,
    replaced text[],
    serial bigint NOT NULL,
    "position" text NOT NULL,
    passed boolean NOT NULL,
    through text NOT NULL,
    replay integer NOT NULL,
    pass text NOT NULL,
    columns jsonb NOT NULL,
    has_rows boolean NOT NULL,
    table_oid oid NOT NULL,
    written_by bigint NOT NULL
);
CREATE TABLE versions.heap (
    id integer,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C"
);
COMMENT ON COLUMN versions.heap._cdc_position IS '{"database":"shop","schema":"versions","table":"Heap","mode":"replica","created":true,"key":[],"keyless":true}';
CREATE TABLE versions.keyed_rows (
    id integer,
    xmin_ bpchar,
    _cdc_position text COLLATE pg_catalog."C",
    _cdc_valid_from timestamp with time zone,
    _cdc_valid_to timestamp with time zone
);
COMMENT ON COLUMN versions.keyed_rows._cdc_position IS '{"database":"shop","schema":"versions","table":"KeyedRows","mode":"scd2","created":true,"key":["ID"]}';
INSERT INTO history._cdc_readers VALUES ('first', 1);
INSERT INTO history._cdc_receipts VALUES ('keyed_rows', 'history', 'KeyedRows', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{}', false, 16493, 754);
INSERT INTO history._cdc_receipts VALUES ('heap', 'history', 'Heap', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{}', false, 16500, 758);
INSERT INTO history.heap VALUES (1, 'a ', '000000000000000000000000000000000000000000000000000001', 'read', NULL, NULL, '000000000000000000000000000000000000000000000000000001');
INSERT INTO history.heap VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002', 'read', NULL, NULL, '000000000000000000000000000000000000000000000000000001');
INSERT INTO history.heap VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004', 'update', NULL, '{"ID": 1, "Xmin": "a "}', NULL);
INSERT INTO history.heap VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005', 'insert', NULL, NULL, NULL);
INSERT INTO history.keyed_rows VALUES (1, 'a ', '000000000000000000000000000000000000000000000000000001', 'read', NULL, NULL, '000000000000000000000000000000000000000000000000000001');
INSERT INTO history.keyed_rows VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002', 'read', NULL, NULL, '000000000000000000000000000000000000000000000000000001');
INSERT INTO history.keyed_rows VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004', 'update', NULL, '{"ID": 1, "Xmin": "a "}', NULL);
INSERT INTO history.keyed_rows VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005', 'insert', NULL, NULL, NULL);
INSERT INTO replica._cdc_readers VALUES ('first', 1);
INSERT INTO replica._cdc_receipts VALUES ('keyed_rows', 'replica', 'KeyedRows', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000004"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000004"}}', true, 16400, 731);
INSERT INTO replica._cdc_receipts VALUES ('heap', 'replica', 'Heap', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000005"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000005"}}', true, 16416, 735);
INSERT INTO replica._cdc_rejected VALUES ('keyed_rows', '000000000000000000000000000000000000000000000000000005', 'insert', 'new row for relation "keyed_rows" violates check constraint "keyed_rows_xmin__check" (SQLSTATE 23514). Drop or relax that constraint', '{"op":"insert","position":"000000000000000000000000000000000000000000000000000005","key":{"ID":3},"after":{"ID":3,"Xmin":"no"}}', '2027-01-02 17:39:05.961216+00', '\xbce3e9f4ceb1ce32f4ce372bebd39a1dcab644a34a58c1cb973bfb2f530af615');
INSERT INTO replica.heap VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002');
INSERT INTO replica.heap VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004');
INSERT INTO replica.heap VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005');
INSERT INTO replica.keyed_rows VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002');
INSERT INTO replica.keyed_rows VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004');
INSERT INTO soft._cdc_readers VALUES ('first', 1);
INSERT INTO soft._cdc_receipts VALUES ('keyed_rows', 'soft', 'KeyedRows', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000005"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000005"}}', true, 16437, 739);
INSERT INTO soft._cdc_receipts VALUES ('heap', 'soft', 'Heap', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000005"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000005"}}', true, 16444, 743);
INSERT INTO soft.heap VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002', NULL);
INSERT INTO soft.heap VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004', NULL);
INSERT INTO soft.heap VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005', NULL);
INSERT INTO soft.keyed_rows VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002', NULL);
INSERT INTO soft.keyed_rows VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004', NULL);
INSERT INTO soft.keyed_rows VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005', NULL);
INSERT INTO versions._cdc_readers VALUES ('first', 1);
INSERT INTO versions._cdc_receipts VALUES ('keyed_rows', 'versions', 'KeyedRows', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000005"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000005"}}', true, 16465, 746);
INSERT INTO versions._cdc_receipts VALUES ('heap', 'versions', 'Heap', '{"cdc_postgres (tested)"}', 'first', 'mssql_cdc', 'db:1433', 'shop', NULL, 3, '000000000000000000000000000000000000000000000000000005', false, '', 0, '000000000000000000000000000000000000000000000000000001', '{"id": {"written": "000000000000000000000000000000000000000000000000000005"}, "xmin_": {"written": "000000000000000000000000000000000000000000000000000005"}}', true, 16472, 750);
INSERT INTO versions.heap VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002');
INSERT INTO versions.heap VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004');
INSERT INTO versions.heap VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005');
INSERT INTO versions.keyed_rows VALUES (2, 'a ', '000000000000000000000000000000000000000000000000000002', '2027-01-02 17:39:06.761088+00', NULL);
INSERT INTO versions.keyed_rows VALUES (1, 'a ', '000000000000000000000000000000000000000000000000000001', '2027-01-02 17:39:06.761088+00', '2027-01-02 17:39:07.069732+00');
INSERT INTO versions.keyed_rows VALUES (1, 'b ', '000000000000000000000000000000000000000000000000000004', '2027-01-02 17:39:07.069732+00', NULL);
INSERT INTO versions.keyed_rows VALUES (3, 'no', '000000000000000000000000000000000000000000000000000005', '2027-01-02 17:39:07.119099+00', NULL);
ALTER TABLE ONLY history._cdc_readers
    ADD CONSTRAINT _cdc_readers_pkey PRIMARY KEY (checkpoint);
ALTER TABLE ONLY history._cdc_receipts
    ADD CONSTRAINT _cdc_receipts_pkey PRIMARY KEY (table_name);
ALTER TABLE ONLY history.heap
    ADD CONSTRAINT heap_pkey PRIMARY KEY (_cdc_position);
ALTER TABLE ONLY history.keyed_rows
    ADD CONSTRAINT keyed_rows_pkey PRIMARY KEY (id, _cdc_position);
ALTER TABLE ONLY replica._cdc_readers
    ADD CONSTRAINT _cdc_readers_pkey PRIMARY KEY (checkpoint);
ALTER TABLE ONLY replica._cdc_receipts
    ADD CONSTRAINT _cdc_receipts_pkey PRIMARY KEY (table_name);
ALTER TABLE ONLY replica._cdc_rejected
    ADD CONSTRAINT _cdc_rejected_pkey PRIMARY KEY (table_name, "position", digest);
ALTER TABLE ONLY replica.keyed_rows
    ADD CONSTRAINT keyed_rows_pkey PRIMARY KEY (id);
ALTER TABLE ONLY soft._cdc_readers
    ADD CONSTRAINT _cdc_readers_pkey PRIMARY KEY (checkpoint);
ALTER TABLE ONLY soft._cdc_receipts
    ADD CONSTRAINT _cdc_receipts_pkey PRIMARY KEY (table_name);
ALTER TABLE ONLY soft.keyed_rows
    ADD CONSTRAINT keyed_rows_pkey PRIMARY KEY (id);
ALTER TABLE ONLY versions._cdc_readers
    ADD CONSTRAINT _cdc_readers_pkey PRIMARY KEY (checkpoint);
ALTER TABLE ONLY versions._cdc_receipts
    ADD CONSTRAINT _cdc_receipts_pkey PRIMARY KEY (table_name);
CREATE INDEX _cdc_rows_52e5174a ON replica.heap USING btree (hash_record_extended(ROW(true, id, xmin_), (0)::bigint), COALESCE(_cdc_position, ''::text));
CREATE INDEX _cdc_rows_2a55cc63 ON soft.heap USING btree (hash_record_extended(ROW(true, id, xmin_), (0)::bigint), COALESCE(_cdc_position, ''::text));
CREATE UNIQUE INDEX _cdc_current_8e754ee4 ON versions.keyed_rows USING btree (id) WHERE (_cdc_valid_to IS NULL);
CREATE INDEX _cdc_rows_90298f3a ON versions.heap USING btree (hash_record_extended(ROW(true, id, xmin_), (0)::bigint), COALESCE(_cdc_position, ''::text));
CREATE INDEX _cdc_versions_8e754ee4 ON versions.keyed_rows USING btree (id, _cdc_valid_from);
