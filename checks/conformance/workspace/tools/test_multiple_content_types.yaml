description: Gives text, an image and a file.
handler: |
  return [
    "Multiple content types test:",
    {type: "image", contentType: "image/png", size: 69, base64: "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"},
    {type: "resource", contentType: "application/pdf", size: 9, base64: "JVBERi0xLjAK"},
  ]
