description: Gives two samples of silence.
handler: |
  return {type: "audio", contentType: "audio/wav", size: 46, base64: "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="}
