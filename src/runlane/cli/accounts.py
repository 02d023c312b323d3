"""`runlane tokens` and `runlane accounts`."""

from typing import Annotated

import typer

from runlane.accounts.models import Account, NewToken, Token
from runlane.cli.command import Commands
from runlane.cli.options import TenantFilter
from runlane.cli.output import literal, say, table
from runlane.platform.client import Client
from runlane.schemas import durations
from runlane.schemas.roles import Role

tokens = Commands()
accounts = Commands()

_FIRST_STEP = "Run `runlane tokens create --name NAME --role ROLE`."
_print_tokens = table(
    "id, tenant, account, role, status, created_at, expires_at", empty=f"There are no tokens. {_FIRST_STEP}"
)
_print_accounts = table(
    "tenant, name, on_record_as, role, status, created_at",
    on_record_as="id",
    empty=f"There are no accounts. {_FIRST_STEP}",
)


def _print_new_token(made: NewToken) -> None:
    notice = f"Token {made.id} is for {made.account}, {made.role} in tenant {made.tenant}. It is shown only once:"
    typer.echo(literal(notice), err=True)
    print(made.token)


def _print_account(account: Account) -> None:
    say(f"Account {account.id}, {account.role} in tenant {account.tenant}, is {account.status}.")


@tokens.add(_print_new_token)
def create(
    client: Client,
    name: Annotated[str, typer.Option(help="The account, which is made if it is new.")],
    role: Annotated[Role, typer.Option(help="Each role may also do all that those before it may.")],
    tenant: str = "default",
    expires: Annotated[str | None, typer.Option(help="A duration, such as 90d.", show_default="never")] = None,
) -> NewToken:
    """Create a token. Only the token goes to standard output, and it cannot be shown again."""
    lifetime = None if expires is None else durations.duration(expires, "--expires", positive=True)
    return client.create_token(name, tenant=tenant, role=role, expires=lifetime)


@tokens.add(_print_tokens, name="list")
def list_tokens(client: Client, tenant: TenantFilter = None) -> list[Token]:
    """List tokens, without their secrets."""
    return client.tokens(tenant=tenant)


@tokens.add(lambda token: say("Token", token.id, "of", token.account, "is revoked."))
def revoke(
    client: Client, token: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")]
) -> Token:
    """Revoke a token, on every server at once."""
    return client.revoke_token(token)


@accounts.add(_print_accounts, name="list")
def list_accounts(client: Client, tenant: TenantFilter = None) -> list[Account]:
    """List accounts."""
    return client.accounts(tenant=tenant)


@accounts.add(_print_account)
def set_role(client: Client, name: str, role: Role, tenant: str = "default") -> Account:
    """Change the role of an account and all its tokens."""
    return client.set_role(name, role, tenant=tenant)


@accounts.add(_print_account)
def disable(client: Client, name: str, tenant: str = "default") -> Account:
    """Refuse an account's tokens, and fail each task that it created when that would next run."""
    return client.disable_account(name, tenant=tenant)


@accounts.add(_print_account)
def enable(client: Client, name: str, tenant: str = "default") -> Account:
    """Undo `disable`. Tasks that failed meanwhile can then be retried."""
    return client.enable_account(name, tenant=tenant)


@accounts.add(_print_account)
def remove(client: Client, name: str, tenant: str = "default") -> Account:
    """Disable an account for good. A later one of that name inherits nothing."""
    return client.remove_account(name, tenant=tenant)
