version: v2
modules:
  - path: protos
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC]
breaking:
  use: [FILE]
