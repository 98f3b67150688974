SELECT CASE WHEN NOT pg_table_is_visible(t.oid) THEN n.nspname END AS "schema",
       t.relname AS "table",
       obj_description(t.oid, 'pg_class') AS table_comment,
       c.attname AS name,
       col_description(t.oid, c.attnum) AS comment,
       format_type(c.atttypid, c.atttypmod) AS kind,
       (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = c.atttypid) AS choices,
       concat_ws(' ',
           (SELECT 'key' FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p' AND c.attnum = ANY (conkey)),
           (SELECT 'indexed' FROM pg_index WHERE indrelid = t.oid AND c.attnum = ANY (indkey) LIMIT 1),
           (SELECT 'indexed' FROM pg_constraint WHERE conrelid = t.oid AND contype = 'f' AND c.attnum = ANY (conkey) LIMIT 1),
           CASE WHEN c.attnotnull THEN 'required' END,
           CASE WHEN c.atthasdef THEN 'defaulted' END,
           CASE WHEN c.attidentity <> '' OR c.attgenerated <> '' THEN 'generated' END,
           CASE WHEN t.relkind IN ('v', 'm') THEN 'view' END) AS traits
FROM pg_class t
JOIN pg_namespace n ON n.oid = t.relnamespace
JOIN pg_attribute c ON c.attrelid = t.oid AND c.attnum > 0 AND NOT c.attisdropped
WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT t.relispartition
  AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(t.oid, c.attnum, 'SELECT')
ORDER BY n.nspname, t.relname, c.attnum
