SELECT t.name AS "table",
       c.name,
       c.type AS kind,
       concat_ws(' ',
           iif(c.pk > 0, 'key', NULL),
           (SELECT 'indexed' FROM pragma_index_list(t.name) i, pragma_index_info(i.name) p WHERE p.name = c.name),
           (SELECT 'indexed' FROM pragma_foreign_key_list(t.name) WHERE "from" = c.name),
           iif(c."notnull" OR c.pk > 0, 'required', NULL),
           iif(c.dflt_value IS NOT NULL, 'defaulted', NULL),
           -- A key that has no index is the row's id, which SQLite chooses.
           iif(c.hidden > 1 OR (c.pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name) WHERE origin = 'pk')), 'generated', NULL),
           iif(t.type = 'view', 'view', NULL)) AS traits
FROM pragma_table_list t, pragma_table_xinfo(t.name) c
WHERE t.schema = 'main' AND t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\'
  -- A view of a table that is gone has no columns, and to ask for them would fail.
  AND t.ncol > 0
ORDER BY t.name, c.cid
