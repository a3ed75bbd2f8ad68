addresses:
- 127.0.0.1:7443
apiVersion: muster/v1
key: |
  -----BEGIN PRIVATE KEY-----
  MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgb7arnRFFnJJIiDPG
  +kJJaGQ69OmQLRTrfd4AIwMu4E2hRANCAASaX6hk2vkdq/rTY4sthGVP8QP1Y86X
  8qxNcj9E2Bjz24ZpWf7sJvFpAJpF/LpN3IgCIfZTnrcEYPd4LOIKPpxu
  -----END PRIVATE KEY-----
kind: AdminCredentials
pin: sha256:44e121b8bbef9a3e8041b65cfccc633c4ca2e0dde80d4d9165b2be44e5f49e35
