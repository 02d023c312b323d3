"""`runlane tokens` and `runlane accounts`."""

from typing import Annotated

import typer

from runlane.accounts.models import Account
from runlane.cli.options import AsJson, TenantFilter
from runlane.cli.output import literal, print_json, print_table, say
from runlane.platform.client import Client
from runlane.schemas import durations
from runlane.schemas.roles import Role

tokens = typer.Typer(help="Create and revoke tokens for the HTTP API and the console.", no_args_is_help=True)
accounts = typer.Typer(help="Manage the accounts that tokens belong to.", no_args_is_help=True)

_FIRST_STEP = "Run `runlane tokens create --name NAME --role ROLE`."


@tokens.command()
def create(
    name: Annotated[str, typer.Option(help="The account, which is made if it is new.")],
    role: Annotated[Role, typer.Option(help="Each role may also do all that those before it may.")],
    tenant: str = "default",
    expires: Annotated[str | None, typer.Option(help="A duration, such as 90d.", show_default="never")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a token. Only the token goes to standard output, and it cannot be shown again."""
    lifetime = None if expires is None else durations.duration(expires, "--expires", positive=True)
    with Client() as client:
        made = client.create_token(name, tenant=tenant, role=role, expires=lifetime)
    if as_json:
        return print_json(made)
    notice = f"Token {made.id} is for {made.account}, {made.role} in tenant {made.tenant}. It is shown only once:"
    typer.echo(literal(notice), err=True)
    return print(made.token)


@tokens.command("list")
def list_tokens(tenant: TenantFilter = None, as_json: AsJson = False) -> None:
    """List tokens, without their secrets."""
    with Client() as client:
        found = client.tokens(tenant=tenant)
    if as_json:
        return print_json(found)
    rows = ((t.id, t.tenant, t.account, t.role, t.status, t.created_at, t.expires_at) for t in found)
    headers = ("id", "tenant", "account", "role", "status", "created", "expires")
    return print_table(headers, rows, empty=f"There are no tokens. {_FIRST_STEP}")


@tokens.command()
def revoke(
    token: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")], as_json: AsJson = False
) -> None:
    """Revoke a token, on every server at once."""
    with Client() as client:
        revoked = client.revoke_token(token)
    return print_json(revoked) if as_json else say("Token", revoked.id, "of", revoked.account, "is revoked.")


@accounts.command("list")
def list_accounts(tenant: TenantFilter = None, as_json: AsJson = False) -> None:
    """List accounts."""
    with Client() as client:
        found = client.accounts(tenant=tenant)
    if as_json:
        return print_json(found)
    rows = ((a.tenant, a.name, a.id, a.role, a.status, a.created_at) for a in found)
    headers = ("tenant", "name", "on record as", "role", "status", "created")
    return print_table(headers, rows, empty=f"There are no accounts. {_FIRST_STEP}")


@accounts.command()
def set_role(name: str, role: Role, tenant: str = "default", as_json: AsJson = False) -> None:
    """Change the role of an account and all its tokens."""
    with Client() as client:
        _report(client.set_role(name, role, tenant=tenant), as_json)


@accounts.command()
def disable(name: str, tenant: str = "default", as_json: AsJson = False) -> None:
    """Refuse an account's tokens, and fail each task that it created when that would next run."""
    with Client() as client:
        _report(client.disable_account(name, tenant=tenant), as_json)


@accounts.command()
def enable(name: str, tenant: str = "default", as_json: AsJson = False) -> None:
    """Undo `disable`. Tasks that failed meanwhile can then be retried."""
    with Client() as client:
        _report(client.enable_account(name, tenant=tenant), as_json)


@accounts.command()
def remove(name: str, tenant: str = "default", as_json: AsJson = False) -> None:
    """Disable an account for good. A later one of that name inherits nothing."""
    with Client() as client:
        _report(client.remove_account(name, tenant=tenant), as_json)


def _report(account: Account, as_json: bool) -> None:
    if as_json:
        print_json(account)
    else:
        say(f"Account {account.id}, {account.role} in tenant {account.tenant}, is {account.status}.")
