"""What every table shares."""

from typing import Any

from sqlalchemy import Column, DateTime, MetaData, Text

metadata = MetaData(schema="runlane")

# Byte order is the fastest to compare, and no upgrade of the C library can change it under an index.
Name = Text(collation="C")
Moment = DateTime(timezone=True)


def required(name: str, *details: Any, default: str | None = None, **options: Any) -> Column[Any]:
    return Column(name, *details, nullable=False, server_default=default, **options)
