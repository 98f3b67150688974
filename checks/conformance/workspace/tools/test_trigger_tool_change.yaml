description: Has a tool's description edited and published.
request: {service: fixtures, method: POST, path: /change}
