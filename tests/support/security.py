"""Tokens and certificates for an install that has every safeguard on."""

import os
import ssl
from unittest.mock import patch

import trustme

from askew.runtime.tls import Tls
from askew.runtime.tokens import Role, new_token
from tests.support.processes import environment

# The certificate holds no address, as where replicas come and go.
NAME = "askew.test"


def only_settings(**settings):
    return patch.dict(os.environ, environment(**settings), clear=True)


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


class Keys:
    def __init__(self, folder):
        self.folder, self.tokens = folder, {role.value: new_token(role) for role in Role}
        authority = trustme.CA()
        issued = authority.issue_cert(NAME)
        files = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
        folder.mkdir(exist_ok=True)
        for name, pem in files.items():
            pem.write_to_path(folder / name)
        self.tls = Tls(**{name: folder / name for name in files}, name=NAME)
        self.token_settings = {role.variable: self.tokens[role] for role in Role}
        self.tls_settings = {f"ASKEW_TLS_{name.upper()}_FILE": str(folder / name) for name in files}
        self.tls_settings["ASKEW_TLS_NAME"] = NAME
        self.settings = self.token_settings | self.tls_settings | {"ASKEW_TLS_CLIENT_CA_FILE": str(folder / "ca")}

    def context(self, *, shows_certificate=True):
        """For httpx, which dials an address. It still checks the authority."""
        context = ssl.create_default_context(cafile=self.tls.ca)
        context.check_hostname = False
        if shows_certificate:
            context.load_cert_chain(self.tls.cert, self.tls.key)
        return context
