version: v2
lint:
  use: [STANDARD]
  except: [PACKAGE_SAME_GO_PACKAGE]
breaking:
  use: [WIRE_JSON]
