description: Gives a file that is neither image nor sound.
handler: |
  return {type: "resource", contentType: "application/pdf", size: 9, base64: "JVBERi0xLjAK"}
