description: Waits for a person.
handler: return await ctx.approve("Go on?")
