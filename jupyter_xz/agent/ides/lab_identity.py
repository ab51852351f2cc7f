"""Who a machine's JupyterLab takes its visitor to be."""

from jupyter_server.auth.identity import IdentityProvider, User
from tornado.web import RequestHandler


class Owner(IdentityProvider):
    """Whoever reaches the private socket has signed in at the hub as the machine's owner."""

    def get_user(self, handler: RequestHandler) -> User:
        return User("owner")
