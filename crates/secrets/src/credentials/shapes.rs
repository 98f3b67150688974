//! Credentials that can be told by their spelling alone.

/// How vendors begin their keys.
const PREFIXES: &str = "sk- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ \
    github_pat_ glpat- xoxb- xoxp- xoxa- xoxr- xoxs- xapp- AIza ya29. GOCSPX- SG. npm_ pypi- hf_ \
    gsk_ xai- shpat_ shpss_ dop_v1_ lin_api_ sq0atp- hvs.";
const SHORTEST_KEY: usize = 20;

fn is_key_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn long_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c| !is_key_part(c));
    let long = words.filter(|word| word.len() >= SHORTEST_KEY);
    long.map(|word| word.trim_end_matches('.'))
}

fn is_vendor_key(word: &str) -> bool {
    let is_aws = (word.starts_with("AKIA") || word.starts_with("ASIA"))
        && word.len() == 20
        && !word.contains(|c: char| !c.is_ascii_uppercase() && !c.is_ascii_digit());
    // Words, as in `npm_config_registry_url`, are short and have no digits.
    let is_unspellable = |rest: &str| {
        rest.split(['_', '-', '.']).any(|part| {
            part.len() >= 20 || (part.len() >= 8 && part.contains(|c: char| c.is_ascii_digit()))
        })
    };
    let mut rests = PREFIXES
        .split(' ')
        .filter_map(|start| word.strip_prefix(start));
    is_aws || rests.any(is_unspellable)
}

fn private_keys(text: &str) -> impl Iterator<Item = &str> {
    text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (kind, rest) = block.split_once("-----")?;
        let body = rest.split("-----END").next()?.trim();
        (kind.contains("PRIVATE KEY") && body.len() >= 32).then_some(body)
    })
}

/// The keys in `text` that are unmistakably a vendor's, and the bodies of private keys.
pub fn vendor_keys(text: &str) -> impl Iterator<Item = &str> {
    let keys = long_words(text).filter(|word| is_vendor_key(word));
    keys.chain(private_keys(text))
}

/// Vendors' keys, JWTs, bearer tokens and the passwords of URLs.
pub(crate) fn shaped_credentials(text: &str) -> Vec<&str> {
    if text.len() < 12 {
        return Vec::new();
    }
    let is_jwt = |word: &&str| word.starts_with("eyJ") && word.matches('.').count() >= 2;
    let bearers = text.split("Bearer ").skip(1).filter_map(|rest| {
        let token = rest
            .split(|c| !is_key_part(c) && !"+/=~".contains(c))
            .next()?;
        let token = token.trim_end_matches('.');
        (is_opaque(token) && token.contains(char::is_numeric)).then_some(token)
    });
    let passwords = text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| "/?#\"".contains(c) || c.is_whitespace());
        let (login, _) = authority.into_iter().next()?.rsplit_once('@')?;
        Some(login.split_once(':')?.1).filter(|password| !is_placeholder(password))
    });
    let known = vendor_keys(text).chain(long_words(text).filter(is_jwt));
    known.chain(bearers).chain(passwords).collect()
}

/// Whether `value` is no word, number, sentence, path or address.
pub(crate) fn is_opaque(value: &str) -> bool {
    let has = |test: fn(char) -> bool| value.contains(test);
    // One value in 64 that is written in base64 starts with a slash.
    let is_base64 = value.contains(['+', '=']) || value.split('/').any(is_random);
    let is_place = (value.starts_with('/') && !is_base64)
        || value.contains("://")
        || (value.starts_with("0x") && value.len() == 42);
    let is_mixed = has(char::is_alphabetic)
        && ((value.len() >= 6 && has(char::is_numeric))
            || (value.len() >= 8 && has(|c| !c.is_alphabetic())));
    (is_mixed || value.len() >= 16) && !has(char::is_whitespace) && !is_place
}

/// Whether `value` mixes letters and digits, and is too long for a code and no date or name.
pub(crate) fn is_generated(value: &str) -> bool {
    // A name such as `ap-southeast-2` is words with a small number at the end.
    let words = value.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_name = value.len() - words.len() <= 2
        && words.contains('-')
        && words.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    value.len() >= 12
        && !is_name
        && is_opaque(value)
        && value.contains(char::is_numeric)
        && value.contains(char::is_alphabetic)
        && value.parse::<jiff::civil::DateTime>().is_err()
        && value.parse::<jiff::Timestamp>().is_err()
}

/// Whether `value` has a long run of letters and digits, as only generated text does.
pub(crate) fn is_random(value: &str) -> bool {
    let is_run = |run: &str| {
        run.len() >= 20 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic)
    };
    !value.contains(|c: char| "/.".contains(c) || c.is_whitespace())
        && value.split(['_', '-']).any(is_run)
}

/// Whether `value` only stands where a credential would, or says how things stand with one.
pub(super) fn is_placeholder(value: &str) -> bool {
    const STATES: &str = "true false null none undefined yes no on off enabled disabled always \
        never required optional missing invalid expired bearer basic oauth2";
    let is_nothing = STATES
        .split(' ')
        .any(|word| value.eq_ignore_ascii_case(word));
    let is_between = |start, end| value.starts_with(start) && value.ends_with(end);
    let is_enclosed = is_between("{{", "}}")
        || is_between("${", "}")
        || (is_between("<", ">") && !value.contains(char::is_numeric));
    let is_prompt = value.get(..5).is_some_and(|start| {
        start.eq_ignore_ascii_case("your_") || start.eq_ignore_ascii_case("your-")
    });
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.contains('_') && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    });
    is_nothing || is_enclosed || is_prompt || is_variable || value.chars().all(|c| "*•".contains(c))
}
