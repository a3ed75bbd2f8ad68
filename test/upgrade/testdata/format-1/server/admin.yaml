addresses:
- 127.0.0.1:7443
apiVersion: muster/v1
key: |
  -----BEGIN PRIVATE KEY-----
  MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgNKPrRlJHwrLjJlwZ
  XdjL3HGEmM+la6XMt9cBTZPcrTWhRANCAASxDs8hafm0vNux7Cp8lktXw8oouNej
  lqaVzqcNBlxZ9yVlTUM9dMvDFIjtzaeCwARfcwpOi2SPKAxcftv8GjiS
  -----END PRIVATE KEY-----
kind: AdminCredentials
pin: sha256:44e121b8bbef9a3e8041b65cfccc633c4ca2e0dde80d4d9165b2be44e5f49e35
