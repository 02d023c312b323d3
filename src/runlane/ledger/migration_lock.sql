-- Every call of a routine locks this view before any table, which costs next to nothing. Routines lock tables in all
-- orders, so under load `migrate` could never get them all. It takes this first: calls under way end, and the rest wait.
-- A function's call selects from it (ops.py), and a procedure's first line locks it (routines.py).
CREATE OR REPLACE VIEW runlane.migration_lock AS SELECT;
GRANT SELECT ON runlane.migration_lock TO PUBLIC;
