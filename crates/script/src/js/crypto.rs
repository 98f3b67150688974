//! The native half of `ctx.crypto`.

use base64::prelude::{
    BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine as _,
};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use rquickjs::function::Opt;
use rquickjs::{Ctx, Exception, Function, IntoJs, Object, Result, TypedArray, Value};
use toolmill_text::hex;

pub(super) fn install<'js>(ctx: &Ctx<'js>, native: &Object<'js>) -> Result<()> {
    native.set("digest", Function::new(ctx.clone(), digest)?)?;
    native.set("encode", Function::new(ctx.clone(), encode)?)?;
    native.set("fromBase64", Function::new(ctx.clone(), from_base64)?)?;
    native.set("randomUUID", Function::new(ctx.clone(), random_uuid)?)
}

fn digest<'js>(
    ctx: Ctx<'js>,
    algorithm: String,
    key: Value<'js>,
    data: Value<'js>,
    encoding: String,
) -> Result<Value<'js>> {
    let compute = match algorithm.to_ascii_lowercase().replace('-', "").as_str() {
        "md5" => hash_or_hmac::<md5::Md5>,
        "sha1" => hash_or_hmac::<sha1::Sha1>,
        "sha256" => hash_or_hmac::<sha2::Sha256>,
        "sha384" => hash_or_hmac::<sha2::Sha384>,
        "sha512" => hash_or_hmac::<sha2::Sha512>,
        _ => {
            let message =
                format!("unknown algorithm `{algorithm}`: use sha256, sha384, sha512, sha1 or md5");
            return Err(Exception::throw_type(&ctx, &message));
        }
    };
    let key = (!key.is_null()).then(|| bytes(&key, "key")).transpose()?;
    let digest = compute(key.as_deref(), &bytes(&data, "data")?)
        .ok_or_else(|| Exception::throw_type(&ctx, "the key has a length that HMAC cannot use"))?;
    encoded(&ctx, &digest, &encoding)
}

fn hash_or_hmac<H: EagerHash>(key: Option<&[u8]>, data: &[u8]) -> Option<Vec<u8>> {
    let Some(key) = key else {
        return Some(H::digest(data).to_vec());
    };
    let hmac = Hmac::<H>::new_from_slice(key).ok()?.chain_update(data);
    Some(hmac.finalize().into_bytes().to_vec())
}

fn encode<'js>(ctx: Ctx<'js>, data: Value<'js>, encoding: String) -> Result<Value<'js>> {
    encoded(&ctx, &bytes(&data, "data")?, &encoding)
}

fn encoded<'js>(ctx: &Ctx<'js>, bytes: &[u8], encoding: &str) -> Result<Value<'js>> {
    match encoding {
        "hex" => hex(bytes).into_js(ctx),
        "base64" => BASE64_STANDARD.encode(bytes).into_js(ctx),
        "base64url" => BASE64_URL_SAFE_NO_PAD.encode(bytes).into_js(ctx),
        "bytes" => TypedArray::<u8>::new_copy(ctx.clone(), bytes).map(TypedArray::into_value),
        _ => {
            let message =
                format!("unknown encoding `{encoding}`: use hex, base64, base64url or bytes");
            Err(Exception::throw_type(ctx, &message))
        }
    }
}

/// Decodes base64 in either alphabet, with or without padding and line breaks.
fn from_base64<'js>(ctx: Ctx<'js>, text: Opt<Value<'js>>) -> Result<String> {
    let text = text.0.unwrap_or_else(|| Value::new_undefined(ctx.clone()));
    let text = bytes(&text, "text")?;
    let standard = text.into_iter().filter_map(|byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'=' | b' ' | b'\r' | b'\n' => None,
        other => Some(other),
    });
    match BASE64_STANDARD_NO_PAD.decode(standard.collect::<Vec<_>>()) {
        Ok(decoded) => Ok(String::from_utf8_lossy(&decoded).into_owned()),
        Err(_) => Err(Exception::throw_type(&ctx, "the text is not valid base64")),
    }
}

fn random_uuid(ctx: Ctx<'_>) -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Exception::throw_message(&ctx, &error.to_string()))?;
    // RFC 9562: version 4, variant 10.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    Ok(groups.map(|group| hex(&bytes[group])).join("-"))
}

fn bytes(value: &Value<'_>, role: &str) -> Result<Vec<u8>> {
    if let Some(text) = value.as_string() {
        return Ok(text.to_string_lossy()?.into_bytes());
    }
    let Some(array) = value.as_object().and_then(Object::as_typed_array::<u8>) else {
        let found = if value.is_number() {
            "number"
        } else {
            value.type_name()
        };
        let message =
            format!("the {role} must be a string or a Uint8Array, but its type is {found}");
        return Err(Exception::throw_type(value.ctx(), &message));
    };
    // Borrowing the buffer would be faster, but takes `unsafe`.
    let array = array.as_object();
    let length: u32 = array.get("length")?;
    (0..length).map(|index| array.get(index)).collect()
}
