//! Feedback on stored runs, and their scores.

use toolmill_store::{Feedback, Rating, Reviews, Score};

operations! {
    /// Rate a run. This replaces the caller's earlier feedback on it.
    GiveFeedback("give_feedback", "POST /runs/{debugId}/feedback", App) -> FeedbackReply {
        debug_id: String,
        #[schemars(with = "String", extend("enum" = ["up", "down"]))] rating: Rating,
        #[schemars(length(max = 4000))] comment: Option<String>,
    }

    /// Check a run that has ended against expectations, and store the result as its score. Nothing
    /// is run again, and only a judge calls a model.
    ScoreRun("score_run", "POST /runs/{debugId}/scores", Person) -> ScoreReply {
        debug_id: String,
        /// The score replaces the run's earlier one of this name.
        #[schemars(length(min = 1, max = 100))] name: String,
        /// YAML or JSON with the keys of a test case's `expect`.
        #[schemars(length(max = 200000))] expect: String,
        /// What to call `expect` in a message about a mistake in it.
        #[schemars(length(max = 4096))] file: Option<String>,
    }

    /// Read the feedback on a run, and its scores.
    GetReviews("get_reviews", "GET /runs/{debugId}/reviews", Admin) -> Reviews {
        debug_id: String,
    }
}

records! {
    struct FeedbackReply {
        debug_id: String,
        feedback: Feedback,
    }

    struct ScoreReply {
        debug_id: String,
        score: Score,
        /// What the judge used.
        tokens: u64,
        cost: Option<f64>,
    }
}
