-- The database refuses any change of state that `schemas/states.py` does not list. The list is filled in on install.

CREATE FUNCTION runlane.refuse_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('Task %s cannot go from %s to %s.', NEW.id, OLD.state, NEW.state);
END $$;

-- The conditions are on the triggers, so a legal change calls no function.
CREATE TRIGGER legal_move AFTER UPDATE OF state ON runlane.task FOR EACH ROW
WHEN (OLD.state <> NEW.state AND OLD.state || '>' || NEW.state <> ALL ('{LEGAL_MOVES}'::text[]))
EXECUTE FUNCTION runlane.refuse_move();

CREATE TRIGGER legal_start AFTER INSERT ON runlane.task FOR EACH ROW
WHEN (NEW.state NOT IN ('queued', 'scheduled'))
EXECUTE FUNCTION runlane.refuse_move();
