"""Prints the token that AWS's signer makes for a region, with the credentials in the environment."""

import sys

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

print(MSKAuthTokenProvider.generate_auth_token(sys.argv[1])[0])
