description: Gives one red pixel.
handler: |
  return {type: "image", contentType: "image/png", size: 69, base64: "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"}
