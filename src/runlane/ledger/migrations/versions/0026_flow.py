"""Named limits with their lines and permits, and pauses."""

from alembic import op

revision = "0026"
down_revision = "0025"

_CHANGES = """
ALTER TABLE runlane.task_row ADD limited boolean;

CREATE TABLE runlane.named_limit (
    name text COLLATE "C" PRIMARY KEY, concurrency integer, rate float8, per float8 NOT NULL,
    across_tenants boolean NOT NULL, overlap text COLLATE "C", debounce float8, max_debounce float8);

CREATE TABLE runlane.limit_change (
    name text COLLATE "C", tenant text COLLATE "C", concurrency integer, rate float8, PRIMARY KEY (name, tenant));

CREATE TABLE runlane.limit_line (
    id uuid, name text COLLATE "C" NOT NULL, tenant text COLLATE "C" NOT NULL, debt float8 NOT NULL,
    drawn_at timestamptz NOT NULL, newest bigint, newest_at timestamptz, burst_began timestamptz,
    version bigint DEFAULT 0, first_look bigint NOT NULL DEFAULT 0, waiting nummultirange NOT NULL DEFAULT '{}',
    called nummultirange NOT NULL DEFAULT '{(,)}', held nummultirange NOT NULL DEFAULT '{(,)}',
    PRIMARY KEY (id, version));

CREATE TABLE runlane.limit_look (
    line uuid, id bigint DEFAULT nextval('runlane.ticket'), due_at timestamptz NOT NULL, ticket bigint,
    PRIMARY KEY (line, id));
CREATE INDEX limit_look_due ON runlane.limit_look (due_at);

CREATE TABLE runlane.permit (
    task_id uuid, call text COLLATE "C", line uuid, name text COLLATE "C" NOT NULL, tenant text COLLATE "C" NOT NULL,
    key text, state text COLLATE "C" NOT NULL, cost float8 NOT NULL, place numeric NOT NULL, ticket bigint NOT NULL,
    whole boolean NOT NULL, not_before timestamptz, called_until timestamptz, paid_in text,
    PRIMARY KEY (task_id, call, line));
CREATE INDEX permit_line ON runlane.permit (uuid_hash_extended(line, 0), state, place);
CREATE INDEX permit_listed ON runlane.permit (name, nullif(state, 'away'), tenant)
    WHERE nullif(state, 'away') IS NOT NULL;

CREATE TABLE runlane.pause (
    tenant text COLLATE "C", queue text COLLATE "C", name text COLLATE "C", by_operator boolean,
    paused_at timestamptz NOT NULL, PRIMARY KEY (tenant, queue, name, by_operator));
"""


def upgrade() -> None:
    op.execute(_CHANGES)
