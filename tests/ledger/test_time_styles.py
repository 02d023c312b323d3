"""Times are read back in UTC, however the server writes them."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from psycopg.conninfo import make_conninfo

from runlane import Client
from runlane.ledger.channels import channels
from tests.support.hosted import admin_url
from tests.support.lane import Lane


@pytest.mark.parametrize("style", ["ISO", "German", "SQL,DMY", "Postgres,MDY"])
def test_times_are_in_utc_in_any_zone_and_date_style(url, sql, style):
    styled = make_conninfo(admin_url(url), options=f"-c DateStyle={style} -c TimeZone=Asia/Kathmandu")
    moment = datetime(2100, 2, 1, tzinfo=UTC)
    sql("INSERT INTO runlane.channel (tenant, session, last_message_at) VALUES ('acme', 's', %s)", moment)
    with Client(styled) as client, closing(Lane(styled)) as lane:
        task = client.get(client.enqueue("job", deadline=moment).id)
        plain = client.enqueue("job")
        assert plain == client.get(plain.id)
        lane.run(channels.set_aside([{"message_id": "m", "channel": "c", "reason": "foreign", "excerpt": ""}]))
        [channel], [message] = lane.run(channels.list_channels(None, None, 9)), lane.run(channels.list_set_aside(9))

    assert task.deadline == channel.last_message_at == moment
    assert {
        time.tzinfo for time in (task.deadline, plain.created_at, channel.last_message_at, message.received_at)
    } == {UTC}
