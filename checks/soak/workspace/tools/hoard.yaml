description: Take memory until it is stopped
handler: "for (const kept = []; ; ) kept.push(new Uint8Array(1 << 20))"
