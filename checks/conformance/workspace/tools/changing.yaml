handler: return null
description: >
  Its description grows.
