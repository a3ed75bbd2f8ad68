addresses:
- 127.0.0.1:7443
advertised:
- 127.0.0.1:7443
apiVersion: muster/v1
key: |
  -----BEGIN PRIVATE KEY-----
  MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgYEr+97vpkwt/iaf8
  sg735OQlGBc2w+zzX/lAu1ZgliuhRANCAATDziNzFpBdEnOikhsW5LoThCTrj1rM
  n5cjd7g7nWJehOMaOdkGsyluz6C+JV6aZ+g6tA065bvouV+fMu5QYmbW
  -----END PRIVATE KEY-----
kind: AdminCredentials
pin: sha256:f54c837c9776a7a7f1d72c28e43b95cb38dd461525f123f911b71f30f0eca155
server: fsjuzc2hs4qg
