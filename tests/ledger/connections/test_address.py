"""Connection strings as hosts and libraries print them. Nothing here connects."""

import pytest
from psycopg.conninfo import make_conninfo

from runlane import InvalidInput
from runlane.ledger.connections.address import connection_options

BASE = "postgresql://app.ref:s3cret@db.invalid:6543/shop"
PLACE = {"user": "app.ref", "password": "s3cret", "host": "db.invalid", "port": "6543", "dbname": "shop"}
TLS = {"sslmode": "require"}
VERIFIED = {"sslmode": "verify-full", "sslrootcert": "/certs/ca.pem"}
PRINTED = {
    "Supabase for Prisma": (f'"{BASE}?pgbouncer=true&connection_limit=1"', {}),
    "Supabase on Vercel": (f"{BASE}?sslmode=require&supa=base-pooler.x", TLS),
    "Neon": (f"psql '{BASE}?sslmode=require&channel_binding=require'\n", TLS | {"channel_binding": "require"}),
    "Neon for Java": (f"jdbc:{BASE}?channelBinding=require", {"channel_binding": "require"}),
    "Neon's endpoint": (f"{BASE}?options=endpoint%3Dep-1&", {"options": "endpoint=ep-1"}),
    "the same, unescaped": (f"{BASE}?options=endpoint=ep-1", {"options": "endpoint=ep-1"}),
    "RDS": (f'psql "{make_conninfo(**PLACE, **VERIFIED)}"', VERIFIED),
    "Heroku": (BASE.replace("postgresql", "postgres"), {}),
    "Heroku for Node": (f"{BASE}?sslmode=no-verify", TLS),
    "JDBC": ("jdbc:postgresql://db.invalid:6543/shop?user=app.ref&password=s3cret&ssl=true", TLS),
    "Prisma": (f"{BASE}?schema=public&pool_timeout=0&socket_timeout=5&sslaccept=accept_invalid_certs", {}),
    "Prisma, with a root": (f"{BASE}?sslmode=require&sslaccept=strict&sslcert=/certs/ca.pem", VERIFIED),
    "Prisma, strict": (f"{BASE}?sslaccept=strict", VERIFIED | {"sslrootcert": "system"}),
    "SQLAlchemy": (f"{BASE.replace('ql:', 'ql+asyncpg:')}?ssl=require&statement_cache_size=0&pgbouncer=true", TLS),
    "libpq": (f"{BASE}?sslcert=me.crt&application_name=a+b@c", {"sslcert": "me.crt", "application_name": "a+b@c"}),
}


@pytest.mark.parametrize(("printed", "settings"), PRINTED.values(), ids=PRINTED)
def test_a_string_is_read_as_its_printer_means_it(printed, settings):
    assert connection_options(printed) == connection_options("") | PLACE | settings


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        (f"{BASE}?sslmod=require", "unknown setting 'sslmod'. Did you mean 'sslmode'?"),
        (f"{BASE}?sslidentity=me.p12", "unknown setting 'sslidentity'"),
        ("prisma+postgres://accelerate.invalid/?api_key=s3cret", "Use the direct one"),
        ("postgresql://app:12/a?s3cret=b@db.invalid/shop", "Percent-encode"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named_and_the_password_is_not(url, complaint):
    with pytest.raises(InvalidInput) as refusal:
        connection_options(url)
    assert complaint in str(refusal.value)
    assert "s3cret" not in str(refusal.value)
