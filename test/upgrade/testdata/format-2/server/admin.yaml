addresses:
- 127.0.0.1:7443
advertised:
- 127.0.0.1:7443
apiVersion: muster/v1
key: |
  -----BEGIN PRIVATE KEY-----
  MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgSPO4MilC7Gy4nsVu
  N7HM78Mv92EzMtbJChOTXjDcrcmhRANCAAT+JL9qiDvCp3wpi7KEdJMGsZlwJKkq
  vVAZhu4u8kM2yYfZ+zjXWrOX36fIWoJTl058lkhCYUvbd96BGUHTbDTO
  -----END PRIVATE KEY-----
kind: AdminCredentials
pin: sha256:f54c837c9776a7a7f1d72c28e43b95cb38dd461525f123f911b71f30f0eca155
server: fsjuzc2hs4qg
